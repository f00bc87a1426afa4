#pragma once

#include "kernels/cpu/support.h"
#include "kernels/limbs.h"

namespace parity::cpu {

inline limbs::View limbs_in(const Tensor& tensor) {
  return {data<double>(tensor), tensor.columns() / limbs::kCount};
}

// An exact sum for each lane of a vector of R.
template <class R>
class LimbLanes {
 public:
  [[gnu::always_inline]] void add(Vec<R> terms) {
    if constexpr (kParts == 1) {
      parts_[0].add(terms);
    } else {
      parts_[0].add(widen(__builtin_shufflevector(terms, terms, 0, 1, 2, 3)));
      parts_[1].add(widen(__builtin_shufflevector(terms, terms, 4, 5, 6, 7)));
    }
  }

  // To the elements from `first` on, which lie in one row, or in a vector.
  [[gnu::always_inline]] void add_to(limbs::View view, Index first, Index count) const {
    if (view.width == 1) {
      for (Index i = 0; i < count; ++i) view.add(first + i, lane(i));
    } else {
      add_to(view.at(first), view.width, count);
    }
  }

  // The same, given the first one's high limb.
  [[gnu::always_inline]] void add_to(double* high, Index width, Index count) const {
    for (Index part = 0; part < kParts && 4 * part < count; ++part) {
      const auto add = [&](double* to, F64x4 limb) {
        if (count == kLanes<R>) return store(to, load(to) + limb);
        const Index n = std::min<Index>(4, count - 4 * part);
        store(to, load(to, n) + limb, n);
      };
      add(high + 4 * part, parts_[part].high);
      add(high + 4 * part + width, parts_[part].middle);
      add(high + 4 * part + 2 * width, parts_[part].low);
    }
  }

  limbs::Sum<double> of_all_lanes() const {
    limbs::Sum<double> sum;
    for (Index i = 0; i < kLanes<R>; ++i) sum.add(lane(i));
    return sum;
  }

 private:
  using F32x4 [[gnu::vector_size(16)]] = float;
  static constexpr Index kParts = kLanes<R> / 4;

  static F64x4 widen(F32x4 x) { return F64x4{x[0], x[1], x[2], x[3]}; }

  limbs::Sum<double> lane(Index i) const {
    const limbs::Sum<F64x4>& part = parts_[i / 4];
    return {part.high[i % 4], part.middle[i % 4], part.low[i % 4]};
  }

  limbs::Sum<F64x4> parts_[kParts];
};

}  // namespace parity::cpu
