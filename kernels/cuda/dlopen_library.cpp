#include "kernels/cuda/dlopen_library.h"

#include <stdexcept>

#include <dlfcn.h>
#include <fmt/core.h>

namespace parity::cuda {

void* find_in_library(const std::string& file, const std::string& folder, const char* symbol) {
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr) library = dlopen((folder + "/" + file).c_str(), RTLD_NOW);
  if (library == nullptr) {
    throw std::runtime_error(
        fmt::format("cannot load {}; install it, or add its folder to LD_LIBRARY_PATH", file));
  }
  void* address = dlsym(library, symbol);
  if (address == nullptr) {
    throw std::runtime_error(fmt::format("{} has no {}; install a newer one", file, symbol));
  }
  return address;
}

}  // namespace parity::cuda
