#pragma once

#include <set>

#include "harness/fault.h"
#include "parallel/trainer.h"
#include "trace/writer.h"

namespace parity {

// The body of a rank that trains with the planted faults, and is recorded.
struct RecordedRank {
  const Job& job;
  TraceWriter& trace;
  FaultPlan& faults;
  const std::set<int>& checked_steps;
  std::function<void()> after_each_step = [] {};

  void operator()(Device& device, Communicator& transport) const;
};

}  // namespace parity
