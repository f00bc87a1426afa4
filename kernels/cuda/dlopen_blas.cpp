#include <cublas_v2.h>

#include "kernels/cuda/dlopen_library.h"

namespace {

void* find(const char* symbol) {
  return parity::cuda::find_in_library("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR),
                                       PARITY_LIBRARY_FOLDER, symbol);
}

}  // namespace

// The names are NVIDIA's.
// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

const char* cublasGetStatusString(cublasStatus_t status) {
  PARITY_CALL_LATE(find, cublasGetStatusString, status);
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  PARITY_CALL_LATE(find, cublasCreate, handle);
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  PARITY_CALL_LATE(find, cublasDestroy, handle);
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  PARITY_CALL_LATE(find, cublasSetStream, handle, stream);
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  PARITY_CALL_LATE(find, cublasSetWorkspace, handle, workspace, bytes);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  PARITY_CALL_LATE(find, cublasSetMathMode, handle, mode);
}

// C++ has an overload of it, which only the type tells apart.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType type_a, int lda, const void* b, cudaDataType type_b,
                            int ldb, const void* beta, void* c, cudaDataType type_c, int ldc,
                            cublasComputeType_t arithmetic, cublasGemmAlgo_t algorithm) {
  using Function =
      cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                     const void*, const void*, cudaDataType, int, const void*, cudaDataType, int,
                     const void*, void*, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
  static const auto late = reinterpret_cast<Function*>(find("cublasGemmEx"));
  return late(handle, op_a, op_b, m, n, k, alpha, a, type_a, lda, b, type_b, ldb, beta, c, type_c,
              ldc, arithmetic, algorithm);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
