#pragma once

#include <cstdint>
#include <cstring>

// The inner loop of all products, for vectors of any width. It is built once for each instruction
// set, so it uses no inline function that the two builds could share.
namespace parity::cpu {

inline constexpr int kMostTileRows = 8;

// c (+)= a [m, depth] · b [depth, n]. The rows of b and c are contiguous.
template <class R>
struct Product {
  const R *a, *b;
  R* c;
  std::int64_t a_down, a_along, b_down, c_down;  // strides
  std::int64_t m, n, depth;
  bool add;
};

// Rows × Vectors results stay in registers for the whole sum.
template <class Lanes, int Rows, int Vectors, class R>
void register_tile(const Product<R>& p, std::int64_t row, std::int64_t column) {
  using V = decltype(Lanes::all(R{}));
  constexpr std::int64_t kWidth = sizeof(V) / sizeof(R);
  const auto read = [](const R* from) {
    V v;
    std::memcpy(&v, from, sizeof v);
    return v;
  };
  const R* a = p.a + row * p.a_down;
  const R* b = p.b + column;
  const std::int64_t a_down = p.a_down;
  V sums[Rows][Vectors] = {};
  for (int i = 0; i < Rows; ++i) __builtin_prefetch(p.c + (row + i) * p.c_down + column, 1);
#pragma GCC unroll 4
  for (std::int64_t step = p.depth; step > 0; --step, a += p.a_along, b += p.b_down) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const V left = Lanes::all(a[i * a_down]);
#pragma GCC unroll 2
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] = Lanes::fma(left, read(b + j * kWidth), sums[i][j]);
    }
  }
  R* const c = p.c + row * p.c_down + column;
  const std::int64_t c_down = p.c_down;
  const bool add = p.add;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 2
    for (int j = 0; j < Vectors; ++j) {
      R* const out = c + i * c_down + j * kWidth;
      const V result = add ? read(out) + sums[i][j] : sums[i][j];
      std::memcpy(out, &result, sizeof result);
    }
  }
}

// Two FMA units need 8 independent sums to stay busy.
template <class Lanes, int Rows, int Vectors, class R>
void register_strip(const Product<R>& p, std::int64_t column) {
  std::int64_t row = 0;
  for (; p.m - row >= Rows && (Rows == 8 || p.m - row != 8); row += Rows)
    register_tile<Lanes, Rows, Vectors>(p, row, column);
  for (; p.m - row >= 4; row += 4) register_tile<Lanes, 4, Vectors>(p, row, column);
  for (; p.m - row >= 2; row += 2) register_tile<Lanes, 2, Vectors>(p, row, column);
  if (row < p.m) register_tile<Lanes, 1, Vectors>(p, row, column);
}

// From `column` on, as far as whole vectors go. Gives the column at which it stopped.
template <class Lanes, int Rows, class R>
std::int64_t multiply_columns(const Product<R>& p, std::int64_t column) {
  constexpr std::int64_t kWidth = sizeof(Lanes::all(R{})) / sizeof(R);
  for (; column + 2 * kWidth <= p.n; column += 2 * kWidth)
    register_strip<Lanes, Rows, 2>(p, column);
  if (column + kWidth > p.n) return column;
  register_strip<Lanes, 8, 1>(p, column);
  return column + kWidth;
}

// multiply_columns() from column 0, with AVX-512.
std::int64_t multiply_wide_columns(const Product<float>& p);
std::int64_t multiply_wide_columns(const Product<double>& p);

}  // namespace parity::cpu
