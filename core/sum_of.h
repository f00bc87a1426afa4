#pragma once

#include <array>

#include "core/dtype.h"

namespace parity {

// Σ term(i) for i < count. Several sums at once let the compiler use vectors.
template <class Term>
double sum_of(Index count, Term term) {
  constexpr Index kSums = 16;
  std::array<double, kSums> sums{};
  Index i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (Index j = 0; j < kSums; ++j) sums[j] += term(i + j);
  }
  for (Index width = kSums / 2; width >= 4; width /= 2) {
    for (Index j = 0; j < width; ++j) sums[j] += sums[j + width];
  }
  double sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
  for (; i < count; ++i) sum += term(i);
  return sum;
}

}  // namespace parity
