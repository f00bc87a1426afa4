#pragma once

#include "harness/candidates/trainer_command.h"
#include "harness/run/bitwise_baseline.h"

namespace parity {

// What the cases of a scenario share.
struct CaseContext {
  Oracle& oracle;
  Memo<BitwiseBaseline>& baselines;  // for the exact cases
  ThreadPool& pool;
  WorkerPool& workers;
  TrainerSetup trainer;
  int repeat = 1;  // runs of each case, which must give the same bits
};

// The layout whose bits an exact case is held to.
Layout on_one_rank(const Scenario& scenario, const Layout& exact);

// Runs one case and judges it. Whatever goes wrong becomes its result. Its traces are kept unless
// it passes and `keep_traces` is false.
CaseResult run_case(RunSpec spec, const CaseContext& context, bool keep_traces);

}  // namespace parity
