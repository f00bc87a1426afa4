#include "core/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <Random123/philox.h>

#include "core/hash.h"

namespace parity {
namespace {

double to_unit_interval(std::uint64_t bits) {
  return (static_cast<double>(static_cast<Index>(bits >> 12)) + 0.5) * 0x1p-52;
}

}  // namespace

Random::Random(std::uint64_t seed, std::string_view name, Index step)
    : key_{seed, hash_more(0, name)}, step_(step) {}

std::array<std::uint64_t, 4> Random::block(Index index) const {
  const r123::Philox4x64::ctr_type counter{{static_cast<std::uint64_t>(index), step_, 0, 0}};
  const auto bits = r123::Philox4x64()(counter, {{key_[0], key_[1]}});
  return {bits[0], bits[1], bits[2], bits[3]};
}

double Random::uniform(Index element) const {
  return to_unit_interval(block(element / 4)[element % 4]);
}

double Random::normal(Index element) const {
  const auto bits = block(element);
  const double radius = std::sqrt(-2 * std::log(to_unit_interval(bits[0])));
  return radius * std::cos(2 * std::numbers::pi * to_unit_interval(bits[1]));
}

Index Random::below(Index bound, Index element) const {
  return std::min(bound - 1, static_cast<Index>(uniform(element) * static_cast<double>(bound)));
}

void Random::fill_uniform(std::span<double> out) const {
  const Index count = std::ssize(out);
  for (Index first = 0; first < count; first += 4) {
    const auto bits = block(first / 4);
    for (Index i = first; i < std::min(count, first + 4); ++i) {
      out[i] = to_unit_interval(bits[i - first]);
    }
  }
}

}  // namespace parity
