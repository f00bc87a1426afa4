#pragma once

#include "compare/result.h"

namespace parity {

// report.html: one offline page that draws the result.
std::string to_html(const RunResult& result);

}  // namespace parity
