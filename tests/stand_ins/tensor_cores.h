#pragma once

// The tensor cores' instructions, by the layouts that PTX's manual gives for mma.m16n8k16 and
// ldmatrix. They sum in fp32 in the order of k, which a GPU need not.

// clang-format off
#include "tests/stand_ins/threads.h"
#include "kernels/cuda/tensor_cores.cuh"
// clang-format on

namespace parity::cuda {

inline float value_in(std::uint64_t pairs, unsigned index) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(pairs >> 16 * index << 16));
}

inline void multiply_add(const Pairs& a, Pair low, Pair high, Sums& c) {
  ++stand_in::machine().tensor_core_products;
  const unsigned group = threadIdx.x % stand_in::kLanes / 4;
  // Each lane's values for k = 2t, 2t + 1, 2t + 8 and 2t + 9, from the four lanes of a group.
  const auto of_groups = [](Pair first, Pair second, unsigned one, auto& into) {
    const auto lanes = stand_in::exchange_in_warp(~0U, first | std::uint64_t{second} << 32);
    for (unsigned k = 0; k < std::size(into); ++k)
      into[k] = value_in(lanes[4 * (one + k / 16) + k % 8 / 2], k % 2 + k % 16 / 8 * 2);
  };
  std::array<std::array<float, 16>, 2> rows{};
  std::array<float, 32> columns{};
  of_groups(a.at[0], a.at[2], group, rows[0]);
  of_groups(a.at[1], a.at[3], group, rows[1]);
  of_groups(low, high, threadIdx.x % 4 * 2, columns);
  for (unsigned i = 0; i < 4; ++i) {
    for (unsigned k = 0; k < 16; ++k) c.at[i] += rows[i / 2][k] * columns[i % 2 * 16 + k];
  }
}

template <bool transposed>
Pairs load_matrices(const void* row) {
  const auto address = std::bit_cast<std::uint64_t>(row);
  if (address % 16 != 0) stand_in::violation("ldmatrix got a row that is not aligned");
  const auto rows = stand_in::exchange_in_warp(~0U, address);
  const unsigned group = threadIdx.x % stand_in::kLanes / 4;
  Pairs loaded{};
  for (unsigned i = 0; i < 8; ++i) {
    const unsigned along = threadIdx.x % 4 * 2 + i % 2;
    const auto* values =
        std::bit_cast<const std::uint16_t*>(rows[i / 2 * 8 + (transposed ? along : group)]);
    loaded.at[i / 2] |= Pair{values[transposed ? group : along]} << 16 * (i % 2);
  }
  return loaded;
}

}  // namespace parity::cuda
