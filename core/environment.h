#pragma once

#include <optional>
#include <string>

namespace parity {

// An environment variable. One that is empty counts as unset.
std::optional<std::string> environment(const std::string& name);

// Throws InputError unless it is a whole number from 0.
std::optional<int> environment_number(const std::string& name);

}  // namespace parity
