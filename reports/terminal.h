#pragma once

#include <string>

#include "compare/result.h"

namespace parity {

// "[3/7] fsdp2-fp32: pass (0.8 s)".
std::string progress_line(const CaseResult& result, Index finished, Index total);

// A table of the cases, what went wrong in each, and the verdict.
std::string to_text(const RunResult& result);

// What was read from a trace or a log.
std::string to_text(std::string_view format, const Curves& curves,
                    const std::vector<std::string>& notes);

}  // namespace parity
