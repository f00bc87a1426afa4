#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/files.h"

// The scenarios that come with the program, wherever it was built, installed or unpacked.
namespace parity {

std::optional<Path> suites_folder();

// Their names, sorted.
std::vector<std::string> shipped_suites();

// A file of that name, or else a shipped suite, with or without ".toml". A bare word that is
// neither is an InputError. Anything else comes back as typed, for its reader to refuse.
Path find_scenario(const std::string& typed);

}  // namespace parity
