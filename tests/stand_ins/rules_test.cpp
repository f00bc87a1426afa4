// The stand-ins notice what they are meant to.
#include <cublas_v2.h>

#include "kernels/cuda/blas.h"
#include "tests/stand_ins/threads.h"
#include "tests/support.h"

namespace parity {
namespace {

using stand_in::machine;

class CudaRules : public testing::Test {
 protected:
  float* on_device(const std::vector<float>& values) {
    auto* memory = static_cast<float*>(
        machine().allocate(stand_in::Memory::device, values.size() * sizeof(float)));
    std::ranges::copy(values, memory);
    return memory;
  }

  void run(void (*kernel)(float*), float* memory) {
    const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = 64, .stream = stream};
    ASSERT_EQ(cudaLaunchKernelEx(&config, kernel, memory), cudaSuccess);
    machine().finish(stream);
  }

  // c [2, 1] = a [2, 3] · b [3, 1]
  cublasStatus_t multiply(int lda, cudaDataType type_a = CUDA_R_32F,
                          cublasComputeType_t arithmetic = CUBLAS_COMPUTE_32F) {
    const float one = 1;
    const float zero = 0;
    const cublasStatus_t status =
        cublasGemmEx(blas.handle(), CUBLAS_OP_N, CUBLAS_OP_N, 2, 1, 3, &one,
                     on_device({1, 2, 3, 4, 5, 6}), type_a, lda, on_device({1, 10, 100}),
                     CUDA_R_32F, 3, &zero, c, CUDA_R_32F, 2, arithmetic, CUBLAS_GEMM_DEFAULT);
    machine().finish(stream);
    return status;
  }

  cuda::Streams streams{0};
  cudaStream_t stream = streams[Stream::compute];
  cuda::Blas blas{stream};
  float* c = on_device({NAN, NAN});
};

TEST_F(CudaRules, MatricesAreColumnMajor) {
  ASSERT_EQ(multiply(2), CUBLAS_STATUS_SUCCESS);
  EXPECT_THAT(std::vector(c, c + 2), testing::ElementsAre(531, 642));
}

TEST_F(CudaRules, AWrongLeadingDimensionIsNoticed) {
  EXPECT_EQ(multiply(1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_DEATH(multiply(3), "reaches past its device memory");
}

TEST_F(CudaRules, TypesThatDoNotGoTogetherAreRefused) {
  EXPECT_EQ(multiply(2, CUDA_R_16BF), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(multiply(2, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32), CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_F(CudaRules, ChoosingAStreamForgetsTheWorkspace) {
  cublasSetStream(blas.handle(), stream);
  EXPECT_DEATH(multiply(2), "workspace");
}

template <bool with_barrier>
void reverse(float* x) {
  __shared__ float copy[64];
  copy[threadIdx.x] = x[threadIdx.x];
  if (with_barrier) __syncthreads();
  x[threadIdx.x] = copy[63 - threadIdx.x];
}

TEST_F(CudaRules, AMissingBarrierGivesAWrongAnswer) {
  float* x = on_device(std::vector<float>(64, 1));
  run(reverse<true>, x);
  EXPECT_THAT(std::vector(x, x + 64), testing::Each(1));
  run(reverse<false>, x);
  EXPECT_THAT(std::vector(x, x + 64), testing::Contains(0));
}

TEST_F(CudaRules, ABarrierThatSomeThreadsSkipIsNoticed) {
  const auto half = [](float* /*x*/) { threadIdx.x < 32 ? __syncthreads() : void(); };
  EXPECT_DEATH(run(half, c), "not all threads");
}

TEST_F(CudaRules, HostMemoryIsNotTakenForDeviceMemory) {
  std::vector<float> host(64);
  EXPECT_DEATH(run(reverse<true>, host.data()), "host pointer");
  EXPECT_DEATH(cudaMemcpyAsync(c, host.data(), 4, cudaMemcpyHostToDevice, stream), "pageable");
}

}  // namespace
}  // namespace parity
