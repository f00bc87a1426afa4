#pragma once

#include "compare/result.h"
#include "harness/candidates/recorded_run.h"
#include "scenarios/scenario.h"

// Judging runs that were recorded elsewhere. All of these throw InputError.
namespace parity {

// Against the scenario's reference. `dtype` is the user's word.
RunResult check_recording(const Scenario& scenario, const RecordedRun& run,
                          std::optional<Dtype> dtype);

struct Comparison {
  RecordedRun baseline;
  std::optional<RecordedRun> noise;
  std::optional<Dtype> dtype;
  bool bitwise = false;
};

// Against another run, of any model.
RunResult compare_recordings(const Comparison& comparison, const std::vector<RecordedRun>& runs);

}  // namespace parity
