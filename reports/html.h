#pragma once

#include <string>
#include <string_view>

namespace parity {

// report.html: one offline page that draws the result. Throws InputError if that is no result.
std::string to_html(std::string_view result_json);

}  // namespace parity
