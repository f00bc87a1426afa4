#pragma once

#include <functional>

#include "compare/result.h"
#include "harness/fault.h"
#include "scenarios/scenario.h"
#include "scenarios/seed.h"
#include "trace/logs/log.h"

namespace parity {

class Workforce;

struct MatrixOptions {
  Path out;
  int threads = 1;
  // Cases at once. Without it there is one a thread, but a trainer, which may want a port or every
  // GPU for itself, runs alone.
  std::optional<int> jobs;
  bool keep_traces = false;
  std::vector<Fault> faults;
  LogOptions log_options;
  std::function<void(const std::string& line)> progress = [](const std::string& /*line*/) {};
};

// Refuses to write over the scenario's own seed_dir, and blames `asked` then.
void write_seed_of(const Scenario& scenario, const Seed& seed, const Path& folder,
                   const Location& asked);

// Runs and judges every case. Throws InputError, before any case has started, for a scenario that
// this machine cannot run.
RunResult run_matrix(const std::vector<Scenario>& scenarios, const MatrixOptions& options,
                     Workforce& workforce);

}  // namespace parity
