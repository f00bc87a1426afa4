#include "kernels/cpu/tiles.h"

#include "kernels/cpu/register_tile.h"

namespace parity::cpu {
namespace {

template <class R>
void multiply_all(Strided<const R> a, Strided<const R> b, Strided<R> c, Index m, Index n, Index k,
                  Write write) {
  constexpr int kRows = 6;  // of two vectors each, in 16 registers
  const Product<R> p{
      a.data, b.data, c.data, a.row_stride,       a.column_stride, b.row_stride, c.row_stride,
      m,      n,      k,      write == Write::add};
  Index column = 0;
#if PARITY_HAS_WIDE_TILES
  if (has_wide_tiles()) column = multiply_wide_columns(p);
#endif
  multiply_columns<AllLanes<Vec<R>>, kRows>(p, column);
}

}  // namespace

bool has_wide_tiles() {
#if PARITY_HAS_WIDE_TILES
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

void multiply(Strided<const float> a, Strided<const float> b, Strided<float> c, Index m, Index n,
              Index k, Write write) {
  multiply_all<float>(a, b, c, m, n, k, write);
}

void multiply(Strided<const double> a, Strided<const double> b, Strided<double> c, Index m, Index n,
              Index k, Write write) {
  multiply_all<double>(a, b, c, m, n, k, write);
}

}  // namespace parity::cpu
