#include "core/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/hash.h"
#include "core/philox.h"

namespace parity {

using philox::to_unit_interval;

Random::Random(std::uint64_t seed, std::string_view name, Index step)
    : key_{seed, hash_more(0, name), static_cast<std::uint64_t>(step)} {}

double Random::uniform(Index element) const {
  return to_unit_interval(philox::block(key_, element / 4)[element % 4]);
}

double Random::normal(Index element) const {
  const philox::Block bits = philox::block(key_, element);
  const double radius = std::sqrt(-2 * std::log(to_unit_interval(bits[0])));
  return radius * std::cos(2 * std::numbers::pi * to_unit_interval(bits[1]));
}

Index Random::below(Index bound, Index element) const {
  return std::min(bound - 1, static_cast<Index>(uniform(element) * static_cast<double>(bound)));
}

void Random::fill_uniform(std::span<double> out, Index first) const {
  const Index end = first + std::ssize(out);
  for (Index block = first / 4; 4 * block < end; ++block) {
    const philox::Block bits = philox::block(key_, block);
    for (Index i = std::max(first, 4 * block); i < std::min(end, 4 * block + 4); ++i) {
      out[i - first] = to_unit_interval(bits[i % 4]);
    }
  }
}

}  // namespace parity
