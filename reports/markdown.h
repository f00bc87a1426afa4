#pragma once

#include <string>
#include <string_view>

namespace parity {

// summary.md, in GitHub's Markdown and always under 60,000 bytes. It links curves.svg beside it.
// Throws InputError unless the text is a result.json.
std::string to_markdown(std::string_view result_json);

}  // namespace parity
