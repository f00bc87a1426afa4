#pragma once

#include <set>

#include "compare/finding.h"
#include "core/thread_pool.h"
#include "harness/recorded_rank.h"
#include "scenarios/scenario.h"
#include "scenarios/seed.h"

namespace parity {

class Workforce;

// One recorded run of the engine.
struct Attempt {
  const Scenario& scenario;
  const Seed& seed;
  const Case& one;
  std::set<int> checked_steps;
  std::vector<Fault> faults;
  Path folder;  // for its traces and checkpoint
};

// What the traces alone cannot tell of it.
struct Ending {
  std::vector<Path> traces;
  std::vector<Path> checkpoint;  // its files
  std::optional<Finding> deadlock;
  std::optional<std::string> error;
  bool traces_are_sound = true;  // not so after processes were killed
  Observations seen;
};

// Local ranks compute on `pool`, and the others are processes of `workforce`.
Ending run_engine(const Attempt& attempt, ThreadPool& pool, Workforce& workforce);

}  // namespace parity
