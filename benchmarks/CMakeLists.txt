# What they time is in the libraries.
add_compile_options(-O0)

add_executable(step_benchmark step.cpp)
target_link_libraries(step_benchmark PRIVATE parity_harness parity_nvidia)

add_executable(logs_benchmark logs.cpp)
target_link_libraries(logs_benchmark PRIVATE parity_logs)

find_package(benchmark REQUIRED)
add_executable(parts_benchmark parts.cpp)
target_link_libraries(parts_benchmark PRIVATE parity_compare parity_parallel parity_reference
                                              benchmark::benchmark)
