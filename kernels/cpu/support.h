#pragma once

#include <algorithm>

#include "core/thread_pool.h"
#include "kernels/cpu/simd.h"
#include "kernels/tensor.h"

namespace parity::cpu {

// Call it before spreading work over threads: the first use of a buffer allocates it.
template <class T>
T* data(const Tensor& tensor) {
  return tensor.data<T>(Stream::compute);
}

// A vector that lies across two cache lines takes twice as long to load.
inline constexpr Index kCacheLine = 64;
inline std::byte* at_cache_line(std::byte* memory) {
  return memory + (-reinterpret_cast<std::uintptr_t>(memory) % kCacheLine);
}

// Elements that are worth waking a thread for.
inline constexpr Index kElementsPerTask = 65536;

// Calls body(begin, end) for consecutive spans of `grain` items, on all threads.
template <class Body>
void for_spans(ThreadPool& pool, Index items, Index grain, Body body) {
  pool.for_each(ceil_div(items, grain),
                [&](Index task) { body(task * grain, std::min(items, (task + 1) * grain)); });
}

// Calls body(i, count) for each vector of a tensor.
template <class T, class Body>
void for_elements(ThreadPool& pool, const Tensor& tensor, Body body) {
  for_spans(pool, tensor.elements(), kElementsPerTask,
            [&](Index begin, Index end) { for_vectors<T>(begin, end, body); });
}

// Calls body(row) for each row of a tensor.
template <class Body>
void for_rows(ThreadPool& pool, const Tensor& tensor, Body body) {
  const Index grain = ceil_div(kElementsPerTask, std::max<Index>(1, tensor.columns()));
  for_spans(pool, tensor.rows(), grain, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) body(row);
  });
}

}  // namespace parity::cpu
