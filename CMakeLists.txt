cmake_minimum_required(VERSION 3.25)
project(parity VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(core)
add_subdirectory(scenarios)
add_subdirectory(reference)
add_subdirectory(trace)
add_subdirectory(kernels)
add_subdirectory(parallel)
