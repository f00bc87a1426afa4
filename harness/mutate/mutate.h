#pragma once

#include "harness/run/scenario_runner.h"
#include "harness/run/selection.h"

namespace parity {

// Plants each possible fault at the sites that match `glob`, one at a time, in each chosen case.
// Traces come and go in `scratch`. Throws InputError.
RunResult mutate(const Scenario& scenario, const Selection& selection, const std::string& glob,
                 RunContext& context, const Path& scratch);

}  // namespace parity
