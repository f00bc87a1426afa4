#pragma once

#include <functional>

#include "compare/result.h"
#include "harness/fault.h"
#include "scenarios/scenario.h"

namespace parity {

class Workforce;

struct MatrixOptions {
  Path out;
  int threads = 1;
  int jobs = 1;  // cases at once
  bool keep_traces = false;
  std::vector<Fault> faults;
  std::function<void(const std::string& line)> progress = [](const std::string& /*line*/) {};
};

// Runs and judges every case. Throws InputError, before any case has started, for a scenario that
// this machine cannot run.
RunResult run_matrix(const std::vector<Scenario>& scenarios, const MatrixOptions& options,
                     Workforce& workforce);

}  // namespace parity
