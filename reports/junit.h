#pragma once

#include <string>
#include <string_view>

namespace parity {

// junit.xml, with a testcase for each case and each mutant.
// Throws InputError unless the text is a result.json.
std::string to_junit(std::string_view result_json);

}  // namespace parity
