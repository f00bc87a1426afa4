#pragma once

#include <set>

#include "compare/finding.h"
#include "core/files.h"
#include "core/thread_pool.h"
#include "harness/fault.h"
#include "scenarios/layout.h"
#include "scenarios/seed.h"

namespace parity {

// One recorded run of the engine.
struct Attempt {
  const Workload& workload;
  const Seed& seed;
  Layout layout;
  std::set<int> checked_steps;
  std::vector<Fault> faults;
  Path folder;  // for its traces
};

// What the traces alone cannot tell of it.
struct Ending {
  std::vector<Path> traces;
  std::optional<Finding> deadlock;
  std::optional<std::string> error;
  std::vector<bool> struck;  // by fault
};

// Why this build on this machine cannot run a layout.
std::optional<Obstacle> find_missing_backend(const Layout& layout);

Ending run_engine(const Attempt& attempt, ThreadPool& pool);

}  // namespace parity
