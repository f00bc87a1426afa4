#pragma once

#include "compare/result.h"
#include "harness/expected/oracle.h"
#include "scenarios/cases.h"
#include "trace/logs/log.h"

namespace parity {

// Who made a run, and so what may be demanded of it.
struct Candidate {
  explicit Candidate(Case engine_case) : one(std::move(engine_case)), precision(one.layout.dtype) {}
  Candidate(Case trainer_case, Dtype narrowest)
      : one(std::move(trainer_case)), precision(narrowest), is_engine(false) {}

  Case one;
  Dtype precision;  // whose round-off the limits allow for
  // Another trainer records no activations, and may make its calls in any dtype.
  bool is_engine = true;
};

// Applies every rule to a recorded run, at `result.checked_steps` to its tensors too, and fills in
// the result's curves, digest and judgement. Of a run that did not reach its end, the finished
// steps are judged. Findings that are `known` from elsewhere lead those of their steps.
void judge_trace(const Trace& trace, const Candidate& candidate, Oracle& oracle, CaseResult& result,
                 std::vector<Finding> known = {});

// After the last finding: diagnoses them, and names a wrong factor by the layout's sizes.
void conclude(CaseResult& result, const Layout& layout);

// As judge_trace(), for a log. Throws InputError, at `where`, if it has none of the workload's
// steps.
void judge_log(const Log& log, const Location& where, Dtype precision, const Oracle& oracle,
               CaseResult& result);

}  // namespace parity
