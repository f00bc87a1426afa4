#pragma once

#include <initializer_list>

// What CMake knew when it built this program. cmake/BuildFacts.cmake writes the definitions.
namespace parity::build_facts {

struct Library {
  const char* name;
  const char* version;
};

// A library that a device or a transport loads at its first use.
struct DlopenLibrary {
  const char* backend;
  const char* file;
  const char* folder;  // where the build found it
};

extern const char* const kCommit;  // empty outside git
extern const std::initializer_list<Library> kLibraries;
extern const std::initializer_list<DlopenLibrary> kDlopenLibraries;

}  // namespace parity::build_facts
