#include "kernels/cuda/runtime.h"

#include <cstdio>
#include <stdexcept>

#include <fmt/core.h>

namespace parity::cuda {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(fmt::format("CUDA failed in {}: {} (error {})", action,
                                       cudaGetErrorString(status), static_cast<int>(status)));
}

bool is_done(cudaError_t status) {
  if (status == cudaErrorNotReady) return false;
  check(status, "queued work");
  return true;
}

void warn_unless_success(int status, std::string_view action) noexcept {
  if (status == 0) return;
  (void)std::fprintf(stderr, "parity: warning: status %d in %.*s\n", status,
                     static_cast<int>(action.size()), action.data());
}

OwnedEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return OwnedEvent(event);
}

Streams::Streams(int card) {
  check(cudaSetDevice(card), fmt::format("opening card {}", card));
  for (auto& owner : streams_) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    owner.reset(stream);
  }
}

}  // namespace parity::cuda
