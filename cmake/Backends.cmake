# The optional devices and transports. AUTO builds one if it is installed, and ON insists.
foreach(backend CUDA NCCL MPI GLOO)
  set(PARITY_${backend} AUTO CACHE STRING "Build with ${backend}: AUTO, ON or OFF")
endforeach()

function(settle_backend backend found)
  if(PARITY_${backend} AND found)
    set(PARITY_HAS_${backend} 1 PARENT_SCOPE)
  elseif(PARITY_${backend} AND NOT PARITY_${backend} STREQUAL AUTO)
    message(FATAL_ERROR "PARITY_${backend} is on, but ${backend} was not found")
  else()
    set(PARITY_HAS_${backend} 0 PARENT_SCOPE)
  endif()
endfunction()

if(PARITY_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
settle_backend(CUDA "${CUDAToolkit_FOUND}")
if(PARITY_HAS_CUDA)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
  # Machine code for A100 and H100, and PTX that later cards compile when they load it.
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "")
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
  # CMake 3.25.1 knows no flag for C++20 in CUDA.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)

  add_library(cuda_headers INTERFACE IMPORTED)
  target_include_directories(cuda_headers INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_HOME
            PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ENV NCCL_HOME
               PATH_SUFFIXES lib)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    set(NCCL_FOUND TRUE)
    target_include_directories(cuda_headers INTERFACE ${NCCL_INCLUDE_DIR})
  endif()
endif()
settle_backend(NCCL "${NCCL_FOUND}")

if(PARITY_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
settle_backend(MPI "${MPI_CXX_FOUND}")

if(PARITY_GLOO)
  find_package(Gloo QUIET)
endif()
settle_backend(GLOO "${Gloo_FOUND}")
