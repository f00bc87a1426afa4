#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include <cuda_runtime_api.h>

#include "core/random.h"

// Stand-ins for the CUDA runtime, cuBLAS and NCCL. Tests link them in place of NVIDIA's libraries,
// under NVIDIA's own headers. What is documented to give an error status gives that status, and
// what a GPU might let pass or get silently wrong ends the process.

// NOLINTNEXTLINE(readability-identifier-naming)
struct CUstream_st {
  std::deque<std::function<bool()>> items;  // each says whether it is done, or must be tried again
};

namespace parity::stand_in {

[[noreturn]] void violation(std::string_view rule);

enum class Memory : std::uint8_t { device, pinned };

// The GPU, as one thread sees it: what another thread made is an invalid handle here.
//
// Work runs only when the host waits for it. A stream that PARITY_STAND_IN_SEED picks then runs as
// far ahead as its waits allow, and fresh memory holds NaNs, so a missing wait gives a wrong
// answer.
class Machine {
 public:
  static Machine& of_this_thread();

  void* allocate(Memory memory, std::size_t bytes);
  bool free(Memory memory, void* address);
  bool holds(Memory memory, const void* address, std::size_t bytes) const;

  cudaStream_t make_stream();
  void destroy(cudaStream_t stream);
  bool has(cudaStream_t stream) const;

  // False if the work is held up by other processes before `done` holds.
  bool advance_until(const std::function<bool()>& done);
  void finish(cudaStream_t stream);

  Index draw(Index choices) { return random_.below(choices, draws_++); }
  Index items_run() const { return items_run_; }

  int card = 0;
  Index tensor_core_products = 0;

 private:
  struct Allocation {
    Memory memory;
    std::vector<std::byte> bytes;
    std::size_t size;
  };

  Machine();

  std::map<const std::byte*, Allocation> allocations_;
  std::vector<std::unique_ptr<CUstream_st>> streams_;
  Random random_;
  Index draws_ = 0;
  Index items_run_ = 0;
};

inline Machine& machine() { return Machine::of_this_thread(); }

// An environment variable's value.
int setting(const char* name, int otherwise);

}  // namespace parity::stand_in
