#pragma once

#include <cstdint>

#include <Random123/philox.h>

#include "core/random.h"

// The generator behind Random, in a form that a GPU can run too.
namespace parity::philox {

using Block = r123::Philox4x64::ctr_type;

// Four elements share a block.
R123_CUDA_DEVICE inline Block block(const Random::Key& key, Index index) {
  const Block counter{{static_cast<std::uint64_t>(index), key.step, 0, 0}};
  return r123::Philox4x64()(counter, {{key.seed, key.name}});
}

R123_CUDA_DEVICE inline double to_unit_interval(std::uint64_t bits) {
  return (static_cast<double>(static_cast<Index>(bits >> 12)) + 0.5) * 0x1p-52;
}

}  // namespace parity::philox
