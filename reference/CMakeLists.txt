parity_library(reference
  SOURCES llama.cpp optimizer.cpp training.cpp
  USES scenarios
  LINKS Eigen3::Eigen)

# Eigen's blocking, and with it the bits of a product, would follow the caches it detects.
target_compile_definitions(parity_reference PRIVATE
  EIGEN_NO_CPUID EIGEN_DEFAULT_L1_CACHE_SIZE=32768 EIGEN_DEFAULT_L2_CACHE_SIZE=524288
  EIGEN_DEFAULT_L3_CACHE_SIZE=4194304)
