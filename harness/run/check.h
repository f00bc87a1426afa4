#pragma once

#include "compare/result.h"
#include "harness/candidates/recorded_run.h"
#include "reports/progress.h"
#include "scenarios/scenario.h"

namespace parity {

// Judges a run that was recorded elsewhere against the scenario's reference. `precision` is the
// user's word. Throws InputError.
CaseResult check_recorded_run(const Scenario& scenario, const RecordedRun& run,
                              std::optional<Precision> precision, Progress& progress);

}  // namespace parity
