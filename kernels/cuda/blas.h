#pragma once

#include "kernels/cuda/kernels.h"

namespace parity::cuda {

// A cuBLAS handle with a workspace, for one stream. Bits repeat only if streams share neither.
class Blas {
 public:
  explicit Blas(cudaStream_t stream);

  cublasContext* handle() const { return handle_.get(); }

 private:
  Owned<void*, cudaFree> workspace_;
  std::shared_ptr<cublasContext> handle_;
};

}  // namespace parity::cuda
