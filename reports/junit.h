#pragma once

#include "compare/result.h"

namespace parity {

// junit.xml, with a testcase for each case and each mutant.
std::string to_junit(const RunResult& result);

}  // namespace parity
