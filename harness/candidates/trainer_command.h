#pragma once

#include "compare/result.h"
#include "harness/candidates/engine.h"
#include "harness/expected/oracle.h"
#include "trace/logs/log.h"

namespace parity {

// The hidden command under which this program keeps a trainer's processes.
inline constexpr std::string_view kReapCommand = "reap";

// What the cases of a [trainer] scenario share.
struct TrainerSetup {
  Path seed_dir;
  LogOptions log_options;
};

// Runs the scenario's trainer for one case, and judges its trace or its log. Adds the trace's files
// to `files`.
CaseResult run_trainer(const RunSpec& spec, const TrainerSetup& setup, Oracle& oracle,
                       std::set<Path>& files);

}  // namespace parity
