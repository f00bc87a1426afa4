#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/dtype.h"

namespace parity {

// Random numbers as a pure function of (seed, name, step, element index), by Philox. Whoever asks
// for an element gets the same number, in any order and on any rank.
class Random {
 public:
  Random(std::uint64_t seed, std::string_view name, Index step = 0);

  double uniform(Index element) const;  // in (0, 1)
  double normal(Index element) const;
  Index below(Index bound, Index element) const;

  // out[i] = uniform(i), four times as fast.
  void fill_uniform(std::span<double> out) const;

 private:
  std::array<std::uint64_t, 4> block(Index index) const;

  std::array<std::uint64_t, 2> key_;
  std::uint64_t step_;
};

}  // namespace parity
