#pragma once

#include <string>

// `parity doctor`: what this build has, and what of it this machine can run.
namespace parity {

std::string describe_installation();

// The same as JSON, as docs/install.md describes it.
std::string installation_json();

}  // namespace parity
