find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

if(PARITY_HAS_CUDA)
  add_subdirectory(stand_ins)
endif()

# Tests take longer to optimise than to run.
add_compile_options(-O0)

add_library(test_support STATIC support.cpp)
target_link_libraries(test_support PUBLIC parity_harness GTest::gmock GTest::gtest_main rapidcheck)
target_compile_definitions(test_support PRIVATE PARITY_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# parity_test(<name> [FILTER <pattern>] [PREFIX <text>] SOURCES ... LINKS ...)
function(parity_test name)
  cmake_parse_arguments(ARG "" "FILTER;PREFIX" "SOURCES;LINKS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE test_support ${ARG_LINKS})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "${ARG_FILTER}"
                       TEST_PREFIX "${ARG_PREFIX}" PROPERTIES TIMEOUT 600)
endfunction()

parity_test(unit_tests LINKS parity_nvidia SOURCES
  compare/assembly_test.cpp compare/routing_test.cpp compare/rules_test.cpp
  core/concurrency_test.cpp core/data_test.cpp
  harness/any_layout_test.cpp harness/faults_test.cpp harness/layouts_test.cpp
  harness/replay_test.cpp harness/second_look_test.cpp harness/tampering_test.cpp
  harness/budget_test.cpp harness/plan_test.cpp harness/second_opinion_test.cpp
  harness/worker_links_test.cpp
  kernels/arithmetic_test.cpp kernels/cpu_product_test.cpp
  parallel/checkpoint_test.cpp parallel/footprint_test.cpp parallel/call_arbiter_test.cpp
  parallel/schedule_test.cpp parallel/wire_test.cpp
  reference/pytorch_test.cpp
  reports/summary_test.cpp
  scenarios/loss_scale_test.cpp scenarios/scenario_test.cpp scenarios/seed_test.cpp
  scenarios/token_file_test.cpp trace/trace_test.cpp)

add_executable(logs_tests trace/console_test.cpp trace/drawn_logs_test.cpp trace/logs_test.cpp)
target_link_libraries(logs_tests PRIVATE parity_logs Boost::boost GTest::gmock GTest::gtest_main
                                         nlohmann_json::nlohmann_json)
target_compile_definitions(logs_tests PRIVATE PARITY_SOURCE="${PROJECT_SOURCE_DIR}")
gtest_discover_tests(logs_tests DISCOVERY_MODE PRE_TEST)
add_subdirectory(fuzz)

# These stand apart, or their unoptimised copies of Eigen's templates would replace the reference's.
parity_test(derivative_tests SOURCES reference/derivatives_test.cpp reference/product_test.cpp
            LINKS parity_nvidia Eigen3::Eigen)

add_library(conformance OBJECT
            kernels/attention_test.cpp kernels/conformance_test.cpp kernels/exact_test.cpp
            kernels/experts_test.cpp parallel/conformance_test.cpp)
target_link_libraries(conformance PRIVATE test_support Eigen3::Eigen)
parity_test(conformance_tests LINKS conformance parity_nvidia)

if(PARITY_HAS_CUDA)
  parity_test(library_tests SOURCES kernels/libraries_test.cpp LINKS parity_nvidia cuda_headers)
  parity_test(stand_in_tests PREFIX StandIn. FILTER "*cuda*:Cuda*"
              SOURCES stand_ins/engine_test.cpp stand_ins/rules_test.cpp
              LINKS conformance stand_ins)
  if(PARITY_HAS_NCCL)
    target_sources(library_tests PRIVATE parallel/nccl_library_test.cpp)
    target_sources(stand_in_tests PRIVATE stand_ins/nccl_test.cpp)
  endif()
endif()
