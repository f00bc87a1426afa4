#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <type_traits>

#include <cuda_runtime_api.h>

#include "kernels/tensor.h"

// The CUDA runtime's statuses as exceptions, and its handles as owners.
namespace parity::cuda {

void check(cudaError_t status, std::string_view action);

// The result of cudaStreamQuery or cudaEventQuery.
bool is_done(cudaError_t status);

// For destructors, which cannot throw. An error that matters is sticky, and shows in the next call.
void warn_unless_success(int status, std::string_view action) noexcept;

template <auto destroy>
struct Destroy {
  void operator()(auto* handle) const {
    warn_unless_success(static_cast<int>(destroy(handle)), "releasing a CUDA resource");
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
OwnedEvent make_event();

// A rank's streams. Neither synchronises with the default stream, which nothing here uses.
class Streams {
 public:
  explicit Streams(int card);

  cudaStream_t operator[](Stream stream) const {
    return streams_.at(static_cast<int>(stream)).get();
  }

 private:
  std::array<Owned<cudaStream_t, cudaStreamDestroy>, kStreams> streams_;
};

}  // namespace parity::cuda
