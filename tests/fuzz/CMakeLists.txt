# Only so that clang-tidy knows the flags: ./run builds the fuzzers, with Clang.
add_library(logs_fuzzer OBJECT EXCLUDE_FROM_ALL logs.cpp)
target_link_libraries(logs_fuzzer PRIVATE parity_logs Boost::boost)
target_compile_definitions(logs_fuzzer PRIVATE PARITY_FUZZED="console")
