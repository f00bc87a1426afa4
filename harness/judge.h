#pragma once

#include "compare/result.h"
#include "harness/oracle.h"
#include "scenarios/cases.h"

namespace parity {

// Applies every rule to a recorded run of a case, at `result.checked_steps` to its tensors too,
// and fills in the result's curves, digest and judgement. Of a run that did not reach its end, the
// finished steps are judged. Findings that are `known` from elsewhere lead those of their steps.
void judge_trace(const Trace& trace, const Case& one, Oracle& oracle, CaseResult& result,
                 std::vector<Finding> known = {});

}  // namespace parity
