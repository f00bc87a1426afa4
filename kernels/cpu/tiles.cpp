#include "kernels/cpu/tiles.h"

namespace parity::cpu {
namespace {

template <class R>
struct Product {
  Strided<const R> a;
  Strided<const R> b;
  Strided<R> c;
  Index k;
  Write write;
};

// Rows × Vectors results stay in registers for the whole sum.
template <int Rows, int Vectors, class R>
void tile(const Product<R>& p, Index row, Index column) {
  const R* a = p.a.from(row, 0).data;
  const R* b = p.b.from(0, column).data;
  const Index a_down = p.a.row_stride;
  Vec<R> sums[Rows][Vectors] = {};
  for (Index step = 0; step < p.k; ++step, a += p.a.column_stride, b += p.b.row_stride) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vec<R> left = splat(a[i * a_down]);
#pragma GCC unroll 2
      for (int j = 0; j < Vectors; ++j) sums[i][j] = fma(left, load(b + j * kLanes<R>), sums[i][j]);
    }
  }
  R* const c = p.c.data + row * p.c.row_stride + column;
  const Index c_down = p.c.row_stride;
  const bool add = p.write == Write::add;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 2
    for (int j = 0; j < Vectors; ++j) {
      R* const out = c + i * c_down + j * kLanes<R>;
      store(out, add ? load(out) + sums[i][j] : sums[i][j]);
    }
  }
}

// AVX2 has 16 registers, and needs 8 independent sums to keep its two FMA units busy.
template <int Vectors, class R>
void strip(const Product<R>& p, Index m, Index column) {
  constexpr int kRows = Vectors == 2 ? 6 : 8;
  Index row = 0;
  for (; m - row >= kRows && (kRows == 8 || m - row != 8); row += kRows) {
    tile<kRows, Vectors>(p, row, column);
  }
  for (; m - row >= 4; row += 4) tile<4, Vectors>(p, row, column);
  for (; m - row >= 2; row += 2) tile<2, Vectors>(p, row, column);
  if (row < m) tile<1, Vectors>(p, row, column);
}

template <class R>
void multiply_all(const Product<R>& p, Index m, Index n) {
  Index column = 0;
  for (; column + kPanel<R> <= n; column += kPanel<R>) strip<2>(p, m, column);
  if (column < n) strip<1>(p, m, column);
}

}  // namespace

void multiply(Strided<const float> a, Strided<const float> b, Strided<float> c, Index m, Index n,
              Index k, Write write) {
  multiply_all<float>({a, b, c, k, write}, m, n);
}

void multiply(Strided<const double> a, Strided<const double> b, Strided<double> c, Index m, Index n,
              Index k, Write write) {
  multiply_all<double>({a, b, c, k, write}, m, n);
}

}  // namespace parity::cpu
