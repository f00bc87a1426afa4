#pragma once

#include "core/any_device.h"
#include "core/shape.h"

// Sums that do not depend on the order of their terms.
//
// Each term is cut into three limbs: whole multiples of 2⁻²⁴, of 2⁻⁵⁶ and of 2⁻⁸⁸. A limb is an
// integer of 32 bits in an fp64's 53, so 2²² of them add without round-off, in any order, on any
// device or transport. That holds while the terms' magnitudes add up to less than 2²⁷. Past that,
// the high limb rounds as an ordinary fp64 sum does.
namespace parity::limbs {

inline constexpr Index kCount = 3;
inline constexpr double kHighUnit = 0x1p-24;
inline constexpr double kMiddleUnit = 0x1p-56;
inline constexpr double kLowUnit = 0x1p-88;
inline constexpr Index kMostTerms = Index{1} << 22;  // between carries
inline constexpr double kMostMagnitude = 0x1p27;

// V is double, or a vector of them.
template <class V>
struct Sum {
  V high{}, middle{}, low{};

  PARITY_ON_ANY_DEVICE void add(V term) {
    const V high_part = nearest(term, kHighUnit);
    const V rest = term - high_part;
    const V middle_part = nearest(rest, kMiddleUnit);
    add({high_part, middle_part, nearest(rest - middle_part, kLowUnit)});
  }

  PARITY_ON_ANY_DEVICE void add(const Sum& other) {
    high += other.high;
    middle += other.middle;
    low += other.low;
  }

  // Makes room for more terms, and gives equal sums equal limbs.
  PARITY_ON_ANY_DEVICE void carry() {
    const V from_low = below(low, kMiddleUnit);
    low -= from_low;
    middle += from_low;
    const V from_middle = below(middle, kHighUnit);
    middle -= from_middle;
    high = high * 0 == 0 ? high + from_middle : high;
  }

  // An infinity or a NaN stays in the high limb.
  PARITY_ON_ANY_DEVICE V total() const {
    Sum sum = *this;
    sum.carry();
    return high * 0 == 0 ? (sum.high + sum.middle) + sum.low : high;
  }

 private:
  PARITY_ON_ANY_DEVICE static V nearest(V x, double unit) {
    const double rounder = 0x1.8p52 * unit;  // its last bit is worth one unit
    return (x + rounder) - rounder;
  }
  PARITY_ON_ANY_DEVICE static V below(V x, double unit) {
    const V near = nearest(x, unit);
    return near > x ? near - unit : near;
  }
};

// The fp64 tensor that holds the limbs of a tensor. Each row becomes its high, middle and low
// limbs, and each element of a vector counts as a row, so that it splits as the tensor does.
inline Shape shape_for(const Shape& shape) {
  if (shape.dimensions() >= 2) return shape.with_columns(kCount * shape.columns());
  return shape.dimensions() == 1 ? Shape{shape[0], kCount} : Shape{kCount};
}

// Such a tensor in memory, by the index of the element that is summed.
struct View {
  double* data;
  Index width;  // of a row of that tensor

  PARITY_ON_ANY_DEVICE double* at(Index i) const {
    return data + i + (i - i % width) * (kCount - 1);
  }

  PARITY_ON_ANY_DEVICE Sum<double> get(Index i) const {
    const double* limb = at(i);
    return {limb[0], limb[width], limb[2 * width]};
  }
  PARITY_ON_ANY_DEVICE void set(Index i, const Sum<double>& sum) const {
    double* limb = at(i);
    limb[0] = sum.high;
    limb[width] = sum.middle;
    limb[2 * width] = sum.low;
  }
  PARITY_ON_ANY_DEVICE void add(Index i, Sum<double> sum) const {
    sum.add(get(i));
    set(i, sum);
  }
};

}  // namespace parity::limbs
