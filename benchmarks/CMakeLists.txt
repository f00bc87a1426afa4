add_executable(step_benchmark step.cpp)
target_link_libraries(step_benchmark PRIVATE parity_harness parity_nvidia)

add_executable(logs_benchmark logs.cpp)
target_link_libraries(logs_benchmark PRIVATE parity_logs)
