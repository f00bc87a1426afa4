#pragma once

#include <set>

#include "core/thread_pool.h"
#include "harness/ranks/traced_rank.h"
#include "reports/progress.h"
#include "scenarios/scenario.h"
#include "scenarios/seed.h"

namespace parity {

class WorkerPool;

// One recorded run of the engine.
struct RunSpec {
  const Scenario& scenario;
  const SeedData& seed;
  const Case& one;
  std::set<int> checked_steps;
  std::vector<Fault> faults;
  Path folder;  // for its traces and checkpoint

  // Fixes the order in which ranks and streams take turns, and the number of threads. Without it
  // the order comes from the workload's seed, and the threads are those at hand.
  std::optional<std::uint64_t> interleaving;
};

inline int threads_of(std::uint64_t interleaving) { return 1 + static_cast<int>(interleaving % 4); }

// What the traces alone cannot tell of it.
struct RunOutput {
  std::vector<Path> traces;
  std::vector<Path> checkpoint;  // its files
  std::optional<std::string> error;
  bool traces_are_sound = true;  // not so after processes were killed
  Observations seen;
};

// Local ranks compute on `pool`, and the others are processes of `workers`.
RunOutput run_engine(const RunSpec& spec, ThreadPool& pool, WorkerPool& workers,
                     Progress& progress);

}  // namespace parity
