#pragma once

#include <cstdint>

#include "core/any_device.h"
#include "core/random.h"

// The generator behind Random, in a form that a GPU can run too: Philox4x64-10, as in Random123
// and numpy.random.Philox.
namespace parity::philox {

struct Block {
  PARITY_ON_ANY_DEVICE std::uint64_t operator[](Index i) const { return words[i]; }

  std::uint64_t words[4];  // NOLINT(*-avoid-c-arrays): a GPU cannot call std::array's members
};

PARITY_ON_ANY_DEVICE inline std::uint64_t high_product(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>((static_cast<__uint128_t>(a) * b) >> 64);
}

// Four elements share a block.
PARITY_ON_ANY_DEVICE inline Block block(const Random::Key& key, Index index) {
  constexpr std::uint64_t kFirst = 0xD2E7470EE14C6C93;
  constexpr std::uint64_t kSecond = 0xCA5A826395121157;
  Block x{{static_cast<std::uint64_t>(index), key.step, 0, 0}};
  for (std::uint64_t round = 0; round < 10; ++round) {
    const std::uint64_t seed = key.seed + (round * 0x9E3779B97F4A7C15);
    const std::uint64_t name = key.name + (round * 0xBB67AE8584CAA73B);
    x = {{high_product(kSecond, x[2]) ^ x[1] ^ seed, kSecond * x[2],
          high_product(kFirst, x[0]) ^ x[3] ^ name, kFirst * x[0]}};
  }
  return x;
}

PARITY_ON_ANY_DEVICE inline double to_unit_interval(std::uint64_t bits) {
  return (static_cast<double>(static_cast<Index>(bits >> 12)) + 0.5) * 0x1p-52;
}

}  // namespace parity::philox
