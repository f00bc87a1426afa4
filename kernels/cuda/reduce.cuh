#pragma once

#include <cmath>

#include "kernels/cuda/launch.cuh"

// Reductions over threads, in a fixed order. All the threads must take part, and all get the
// result.
namespace parity::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

struct Plus {
  template <class R>
  __device__ R operator()(R a, R b) const {
    return a + b;
  }
};

struct Larger {  // NaN wins, which it does not in fmax
  template <class R>
  __device__ R operator()(R a, R b) const {
    return a > b || std::isnan(a) ? a : b;
  }
};

// Over each run of `lanes` neighbours, a power of two.
template <class R, class Combine>
__device__ R reduce_lanes(R value, int lanes, Combine combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <class R, class Combine>
__device__ R reduce_block(R value, Combine combine) {
  __shared__ R of_warp[kMostThreads / kWarp];
  value = reduce_lanes(value, kWarp, combine);
  if (blockDim.x == kWarp) return value;

  __syncthreads();  // an earlier reduction may still be reading
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

}  // namespace parity::cuda
