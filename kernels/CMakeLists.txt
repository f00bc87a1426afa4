parity_library(kernels
  SOURCES device.cpp kernel.cpp queued_device.cpp tensor.cpp
          cpu/attention.cpp cpu/cpu_device.cpp cpu/cross_entropy.cpp cpu/elementwise.cpp
          cpu/matmul.cpp cpu/rowwise.cpp cpu/tiles.cpp
  USES core)

# Only an explicit fma() fuses, so the compiler cannot change the bits.
target_compile_options(parity_kernels PRIVATE -ffp-contract=off)

# The CUDA device's host code names no library, so that the tests can link it with stand-ins.
# A program that is to use a GPU links parity_nvidia.
add_library(parity_nvidia INTERFACE)
if(PARITY_HAS_CUDA)
  add_library(parity_cuda_host OBJECT
    cuda/blas.cpp cuda/cuda_device.cpp cuda/memory_pool.cpp cuda/runtime.cpp)
  target_link_libraries(parity_cuda_host PRIVATE parity_core cuda_headers)

  add_library(parity_cuda_kernels OBJECT
    cuda/attention.cu cuda/cross_entropy.cu cuda/elementwise.cu cuda/rowwise.cu)
  target_link_libraries(parity_cuda_kernels PRIVATE parity_core)
  target_compile_options(parity_cuda_kernels PRIVATE
    --fmad=false -lineinfo $<$<BOOL:${PARITY_WERROR}>:--Werror=all-warnings>)

  target_sources(parity_nvidia INTERFACE
    $<TARGET_OBJECTS:parity_cuda_host> $<TARGET_OBJECTS:parity_cuda_kernels>)
  target_link_libraries(parity_nvidia INTERFACE CUDA::cudart_static CUDA::cublas
    $<$<BOOL:${PARITY_HAS_NCCL}>:${NCCL_LIBRARY}>)
endif()
