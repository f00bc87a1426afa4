#pragma once

#include <string>
#include <string_view>

namespace parity {

// curves.svg: the losses over the reference's, and their difference. Empty where there are no
// curves. Throws InputError unless the text is a result.json.
std::string to_svg(std::string_view result_json);

}  // namespace parity
