#pragma once

#include <string>

namespace parity {

struct Machine {
  std::string host;
  std::string system;  // "Linux 6.1.0 x86_64"
  std::string processor;
  int cores = 0;  // that this process may use
};

Machine this_machine();

// The object "environment" of result.json: the commit of this build, the machine and the libraries.
std::string environment_json();

}  // namespace parity
