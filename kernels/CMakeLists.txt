parity_library(kernels
  SOURCES device.cpp kernel.cpp queued_device.cpp tensor.cpp
          cpu/attention.cpp cpu/cpu_device.cpp cpu/cross_entropy.cpp cpu/elementwise.cpp
          cpu/matmul.cpp cpu/rowwise.cpp cpu/tiles.cpp
  USES core)

# Only an explicit fma() fuses, so the compiler cannot change the bits.
target_compile_options(parity_kernels PRIVATE -ffp-contract=off)
