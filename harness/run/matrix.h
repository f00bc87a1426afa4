#pragma once

#include "harness/run/scenario_runner.h"
#include "harness/run/selection.h"

namespace parity {

struct MatrixOptions {
  bool fail_fast = false;
  std::map<std::string, CaseResult> finished;  // by name: these need not run again

  // Once it is known that the cases can run, and then after each, by one thread at a time.
  std::function<void()> on_start = [] {};
  std::function<void(const CaseResult&)> on_case = [](const CaseResult& /*result*/) {};
};

// Runs and judges the cases. Throws InputError, before any has started, for a scenario that this
// machine cannot run.
RunResult run_matrix(const std::vector<Chosen>& all, RunContext& context,
                     const MatrixOptions& options = {});

// The same on shapes alone.
RunResult plan_matrix(const std::vector<Chosen>& all, const RunOptions& options,
                      Progress& progress);

}  // namespace parity
