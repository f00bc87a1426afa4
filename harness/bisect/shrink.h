#pragma once

#include "harness/run/scenario_runner.h"
#include "harness/run/selection.h"

namespace parity {

struct Shrunk {
  RunResult result;
  std::string scenario_text;  // empty if no case fails
};

// Makes the first chosen case that fails ever simpler, while its first finding stays the same but
// for layer numbers. The result is to be written to `file`. Traces come and go in `scratch`.
Shrunk shrink(const Scenario& scenario, const Selection& selection, RunContext& context,
              const Path& file, const Path& scratch);

// The same scenario, with the tensors of every step compared.
ScenarioSource checking_every_step(ScenarioSource source);

}  // namespace parity
