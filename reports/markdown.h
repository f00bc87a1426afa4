#pragma once

#include "compare/result.h"

namespace parity {

// summary.md, in GitHub's Markdown and always under 60,000 bytes. It links curves.svg beside it.
std::string to_markdown(const RunResult& result);

}  // namespace parity
