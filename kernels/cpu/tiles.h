#pragma once

#include <algorithm>
#include <memory>

#include "kernels/cpu/register_tile.h"
#include "kernels/cpu/support.h"

// The register-tiled product that both Matmul and Attention are built on.
namespace parity::cpu {

// A matrix in memory; a transpose swaps the strides.
template <class T>
struct Strided {
  T* data;
  Index row_stride;
  Index column_stride = 1;

  T& operator()(Index row, Index column) const {
    return data[row * row_stride + column * column_stride];
  }
  Strided from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Strided transposed() const { return {data, column_stride, row_stride}; }
  operator Strided<const T>() const { return {data, row_stride, column_stride}; }
};

// A row-major matrix of undefined values.
template <class R>
class Scratch : public Strided<R> {
 public:
  Scratch(Index rows, Index columns)
      : Strided<R>{nullptr, columns},
        memory_(
            std::make_unique_for_overwrite<std::byte[]>(rows * columns * sizeof(R) + kCacheLine)) {
    this->data = reinterpret_cast<R*>(at_cache_line(memory_.get()));
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
};

// Two vectors: the width of the register tile.
template <class R>
inline constexpr Index kPanel = 2 * kLanes<R>;

template <class R>
constexpr Index in_whole_vectors(Index count) {
  return (count + kLanes<R> - 1) / kLanes<R> * kLanes<R>;
}

// to = from, converting the type, where `to` has contiguous rows and `from` contiguous rows or
// columns.
template <class From, class To>
[[gnu::flatten]] void copy_matrix(Strided<const From> from, Strided<To> to, Index rows,
                                  Index columns) {
  if (from.column_stride == 1) {
    for (Index i = 0; i < rows; ++i) {
      const From* const in = &from(i, 0);
      To* const out = &to(i, 0);
      for_vectors<From>(0, columns, [=](Index j, Index n) { store(out + j, load(in + j, n), n); });
    }
    return;
  }
  constexpr Index kSide = kLanes<From>;
  for (Index j = 0; j < columns; j += kSide) {
    for (Index i = 0; i < rows; i += kSide) {
      if constexpr (std::is_same_v<To, Real<From>>) {
        if (i + kSide <= rows && j + kSide <= columns) {
          transpose_square(&from(i, j), from.column_stride, &to(i, j), to.row_stride);
          continue;
        }
      }
      for (Index y = i; y < std::min(rows, i + kSide); ++y) {
        for (Index x = j; x < std::min(columns, j + kSide); ++x) {
          to(y, x) = static_cast<To>(static_cast<Real<From>>(from(y, x)));
        }
      }
    }
  }
}

// copy_matrix, with each row of `to` filled up to `width` with zeros.
template <class From, class R>
void pack(Strided<const From> from, Strided<R> to, Index rows, Index columns, Index width) {
  copy_matrix(from, to, rows, columns);
  for (Index i = 0; columns < width && i < rows; ++i) {
    std::fill_n(&to(i, columns), width - columns, R{0});
  }
}

// How many rows multiply() works on at once, and how many Vec of each. That follows the processor,
// and changes no bit.
Index tile_rows();
Index tile_vectors();

enum class Write : std::uint8_t { replace, add };

void multiply(const Product<float>& p);
void multiply(const Product<double>& p);

// c [m, n] = a [m, k] · b [k, n], where b and c have contiguous rows and n is whole vectors.
// Each result is one chain of fused multiply-adds in the order of k, whatever m and n are.
template <class R>
void multiply(std::type_identity_t<Strided<const R>> a, std::type_identity_t<Strided<const R>> b,
              Strided<R> c, Index m, Index n, Index k, Write write) {
  multiply(Product<R>{a.data, b.data, c.data, a.row_stride, a.column_stride, b.row_stride,
                      c.row_stride, m, n, k, write == Write::add});
}

}  // namespace parity::cpu
