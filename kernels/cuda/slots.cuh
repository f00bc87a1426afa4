#pragma once

#include "kernels/cuda/launch.cuh"

namespace parity::cuda {

// The rows of logits [T · slots, width], with their statistics.
template <class T, class R = Real<T>>
struct Slots {
  template <class K>
  Slots(const K& k, const Queue& queue)
      : count(k.weights.columns()),
        width(k.logits.columns()),
        logits(queue.data<T>(k.logits)),
        max(queue.data<R>(k.max)),
        sum_exp(queue.data<R>(k.sum_exp)),
        weights(queue.data<R>(k.weights)) {}

  __device__ R shifted(Index row, Index i) const {
    return real(logits[row * width + i]) - max[row];
  }
  __device__ R softmax(Index row, Index i) const {
    return elementary::exp(shifted(row, i)) / sum_exp[row];
  }

  Index count, width;
  const T* logits;
  const R *max, *sum_exp, *weights;
};

}  // namespace parity::cuda
