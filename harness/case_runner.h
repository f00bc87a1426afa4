#pragma once

#include "harness/standard.h"
#include "harness/trainer_command.h"

namespace parity {

// What the cases of a scenario share.
struct Means {
  Oracle& oracle;
  Memo<Standard>& standards;  // for the exact cases
  ThreadPool& pool;
  Workforce& workforce;
  TrainerSetup trainer;
  int repeat = 1;  // runs of each case, which must give the same bits
};

// The layout whose bits an exact case is held to.
Layout on_one_rank(const Scenario& scenario, const Layout& exact);

// Runs one case and judges it. Whatever goes wrong becomes its result. Its traces are kept unless
// it passes and `keep_traces` is false.
CaseResult run_case(Attempt attempt, const Means& means, bool keep_traces);

}  // namespace parity
