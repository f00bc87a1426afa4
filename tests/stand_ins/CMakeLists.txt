# In place of parity_nvidia. The kernels are optimised, since whole runs go through them.
add_library(stand_ins OBJECT cublas.cpp kernels.cpp machine.cpp runtime.cpp threads.cpp)
target_link_libraries(stand_ins PUBLIC parity_core cuda_headers)
target_sources(stand_ins INTERFACE $<TARGET_OBJECTS:parity_cuda_host>)
target_compile_options(stand_ins PRIVATE -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
if(PARITY_HAS_NCCL)
  target_sources(stand_ins PRIVATE nccl.cpp)
endif()

add_executable(parity_on_stand_ins)
target_link_libraries(parity_on_stand_ins PRIVATE parity_main stand_ins)
