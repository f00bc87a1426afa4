#include "kernels/cpu/tiles.h"

namespace parity::cpu {
namespace {

constexpr int kRows = 6;  // of two vectors each, in 16 registers

bool has_wide_tiles() {
#if PARITY_HAS_WIDE_TILES
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

template <class R>
void multiply_all(const Product<R>& p) {
  Index column = 0;
#if PARITY_HAS_WIDE_TILES
  if (has_wide_tiles()) column = multiply_wide_columns(p);
#endif
  multiply_columns<AllLanes<Vec<R>>, kRows>(p, column);
}

}  // namespace

Index tile_rows() { return has_wide_tiles() ? kMostTileRows : kRows; }
Index tile_vectors() { return has_wide_tiles() ? 4 : 2; }

void multiply(const Product<float>& p) { multiply_all(p); }
void multiply(const Product<double>& p) { multiply_all(p); }

}  // namespace parity::cpu
