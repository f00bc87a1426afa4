find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Tests take longer to optimise than to run.
add_compile_options(-O0)

add_library(test_support STATIC support.cpp)
target_link_libraries(test_support PUBLIC parity_harness GTest::gmock GTest::gtest_main rapidcheck)
target_compile_definitions(test_support PRIVATE PARITY_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# parity_test(<name> SOURCES ... LINKS ...)
function(parity_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE test_support ${ARG_LINKS})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600)
endfunction()

parity_test(unit_tests SOURCES
  compare/assembly_test.cpp compare/rules_test.cpp
  core/concurrency_test.cpp core/data_test.cpp
  harness/faults_test.cpp harness/layouts_test.cpp harness/tampering_test.cpp
  parallel/schedule_test.cpp
  reference/pytorch_test.cpp
  scenarios/scenario_test.cpp scenarios/seed_test.cpp
  trace/trace_test.cpp)

# These stand apart, or their unoptimised copies of Eigen's templates would replace the reference's.
parity_test(derivative_tests SOURCES reference/derivatives_test.cpp LINKS Eigen3::Eigen)
parity_test(conformance_tests SOURCES kernels/conformance_test.cpp LINKS Eigen3::Eigen)
