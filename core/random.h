#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/dtype.h"

namespace parity {

// Random numbers as a pure function of (seed, name, step, element index), by Philox. Whoever asks
// for an element gets the same number, in any order and on any rank.
class Random {
 public:
  struct Key {
    std::uint64_t seed = 0, name = 0, step = 0;
  };

  Random(std::uint64_t seed, std::string_view name, Index step = 0);

  double uniform(Index element) const;  // in (0, 1)
  double normal(Index element) const;
  Index below(Index bound, Index element) const;

  // out[i] = uniform(first + i), four times as fast.
  void fill_uniform(std::span<double> out, Index first = 0) const;

  const Key& key() const { return key_; }

 private:
  Key key_;
};

}  // namespace parity
