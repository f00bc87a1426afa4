#pragma once

#include "harness/cli/options.h"

namespace parity::cli {

// Gives `work` a folder that goes afterwards, with all that it has started, also after Ctrl-C.
[[noreturn]] void with_scratch(const Arguments& arguments,
                               const std::function<int(RunContext&, const Path&)>& work);

}  // namespace parity::cli
