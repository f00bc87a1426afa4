#pragma once

#include <string_view>

// The files of this folder, which the build compiles in.
namespace parity {

std::string_view page_template();
std::string_view page_style();
std::string_view page_script();

}  // namespace parity
