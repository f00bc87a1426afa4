#pragma once

#include "harness/replay/fork_servers.h"
#include "harness/run/case_runner.h"
#include "harness/run/memory.h"

namespace parity {

// How the user wants cases to be run.
struct RunOptions {
  Path out;
  int threads = 1;

  // Cases at once. Without it there is one a thread, but a trainer, which may want a port or every
  // GPU for itself, runs alone.
  std::optional<int> jobs;

  bool keep_traces = false;
  std::vector<Fault> faults;
  int repeat = 1;
  std::optional<std::uint64_t> interleaving;
  LogOptions log_options;

  // Only for `parity verify`; see ReplayOptions.
  std::optional<Path> recording;
  bool is_the_users_run = false;
};

// What all the scenarios of one command share.
struct RunContext {
  RunContext(const RunOptions& run_options, WorkerPool& worker_pool, Progress& own_progress)
      : options(run_options), workers(worker_pool), progress(own_progress), pool(options.threads) {}

  const RunOptions& options;
  WorkerPool& workers;
  Progress& progress;
  ThreadPool pool;
  ForkServers forks;
};

// Throws InputError, before anything has started, for a scenario that this machine cannot run.
MemoryBudget require_runnable(const Scenario& scenario, const RunContext& context);

// Refuses to write over the scenario's own seed_dir, and blames `asked` then.
void write_seed_of(const Scenario& scenario, const SeedData& seed, const Path& folder,
                   const Location& asked);

// A shell line that runs one case again.
std::string command_for(std::string_view verb, const Scenario& scenario, const Case& one,
                        const RunOptions& options);

// One scenario's seed and reference, on which any thread may run its cases.
class ScenarioRunner {
 public:
  // A trainer finds its seed in `seed_folder`.
  ScenarioRunner(const Scenario& scenario, RunContext& context, const Path& seed_folder);

  // How many cases fit in memory at once.
  int jobs() const { return memory_.jobs; }
  Oracle& oracle() { return oracle_.value(); }

  CaseResult run(const Case& one, const Path& folder, const std::vector<Fault>& faults,
                 bool keep_traces);

  // Fills in what a result says of its case, whoever ran that.
  void label(const Case& one, CaseResult& result);

 private:
  // The scenario's, or else every step if the trace is small enough for the disk.
  std::set<int> checked_steps(const Case& one);

  const Scenario& scenario_;
  RunContext& context_;
  MemoryBudget memory_;
  TrainerSetup trainer_;
  SeedData seed_;
  std::optional<Oracle> oracle_;  // a replayed trainer needs none
  Memo<BitwiseBaseline> baselines_{8, context_.pool};
};

}  // namespace parity
