// NVIDIA's real libraries, as far as they answer without a GPU.
#include <cublas_v2.h>

#include "kernels/cuda/dlopen_library.h"
#include "tests/support.h"

namespace parity {
namespace {

TEST(Cublas, IsLoadedAtItsFirstCallAndRefusesAnAbsentHandle) {
  constexpr cublasStatus_t kRefused = CUBLAS_STATUS_NOT_INITIALIZED;
  EXPECT_THAT(cublasGetStatusString(kRefused), testing::HasSubstr("not initialized"));
  EXPECT_EQ(cublasSetStream(nullptr, nullptr), kRefused);
  EXPECT_EQ(cublasSetWorkspace(nullptr, nullptr, 0), kRefused);
  EXPECT_EQ(cublasSetMathMode(nullptr, CUBLAS_DEFAULT_MATH), kRefused);
  EXPECT_EQ(cublasGemmEx(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, nullptr, nullptr, CUDA_R_32F,
                         1, nullptr, CUDA_R_32F, 1, nullptr, nullptr, CUDA_R_32F, 1,
                         CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
            kRefused);
  EXPECT_EQ(cublasDestroy(nullptr), kRefused);
}

TEST(AnAbsentLibrary, IsAnErrorWithARemedy) {
  EXPECT_THAT([] { cuda::find_in_library("libabsent.so.1", ".", "absent"); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("LD_LIBRARY_PATH")));
}

}  // namespace
}  // namespace parity
