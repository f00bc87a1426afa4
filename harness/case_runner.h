#pragma once

#include "compare/result.h"
#include "harness/engine.h"
#include "harness/oracle.h"

namespace parity {

// Runs one case and judges it. Whatever goes wrong becomes its result. Its traces are kept unless
// it passes and `keep_traces` is false.
CaseResult run_case(Attempt attempt, Oracle& oracle, ThreadPool& pool, bool keep_traces);

}  // namespace parity
