#pragma once

#include "harness/bench.h"
#include "harness/selection.h"

namespace parity {

// Plants each possible fault at the sites that match `glob`, one at a time, in each chosen case.
// Traces come and go in `scratch`. Throws InputError.
RunResult mutate(const Scenario& scenario, const Selection& selection, const std::string& glob,
                 Workshop& workshop, const Path& scratch);

}  // namespace parity
