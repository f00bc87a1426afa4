parity_library(harness
  SOURCES case_runner.cpp engine.cpp fault.cpp fault_decorators.cpp judge.cpp matrix.cpp
          memory.cpp oracle.cpp
  USES compare parallel reference reports)

add_executable(parity main.cpp processor_check.c)
target_link_libraries(parity PRIVATE parity_harness CLI11::CLI11)
set_target_properties(parity PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
