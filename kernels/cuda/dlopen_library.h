#pragma once

#include <string>

// cuBLAS and NCCL are loaded at their first call. Linked in the usual way they would cost every
// process 200 MB, and a build from a GPU machine would not start on any other.
namespace parity::cuda {

// Looks where the loader does, then in `folder`. Throws std::runtime_error.
void* find_in_library(const std::string& file, const std::string& folder, const char* symbol);

}  // namespace parity::cuda

// In the definition of a library's function: calls the library's own. NVIDIA's headers rename some
// functions with macros, so the name is expanded before it is quoted.
#define PARITY_QUOTED(name) #name
#define PARITY_CALL_LATE(find, name, ...)                                                  \
  static const auto late = reinterpret_cast<decltype(&(name))>(find(PARITY_QUOTED(name))); \
  return late(__VA_ARGS__)
