// The one file that is built for AVX-512, and runs only where the processor has it.
#include <immintrin.h>

#include "kernels/cpu/register_tile.h"

namespace parity::cpu {
namespace {

struct WideLanes {
  using Floats [[gnu::vector_size(64)]] = float;
  using Doubles [[gnu::vector_size(64)]] = double;

  static Floats all(float x) { return _mm512_set1_ps(x); }
  static Doubles all(double x) { return _mm512_set1_pd(x); }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Doubles fma(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
};

}  // namespace

std::int64_t multiply_wide_columns(const Product<float>& p) {
  return multiply_columns<WideLanes, kMostTileRows>(p, 0);
}

std::int64_t multiply_wide_columns(const Product<double>& p) {
  return multiply_columns<WideLanes, kMostTileRows>(p, 0);
}

}  // namespace parity::cpu
