#pragma once

#include <set>

#include "harness/faults/planted_faults.h"
#include "parallel/training_loop.h"
#include "trace/writer.h"

namespace parity {

// What ranks know of a run, and its trace does not.
struct Observations {
  std::vector<bool> struck;  // by fault
  std::set<std::string> notes;
  std::function<void()> after_each_step = [] {};  // of rank 0, as soon as it is known

  void add_struck(const std::vector<bool>& more) {
    for (std::size_t i = 0; i < more.size(); ++i) struck.at(i) = struck.at(i) || more[i];
  }
};

// The body of a rank that trains with the planted faults, and is recorded.
struct TracedRank {
  const Job& job;
  TraceWriter& trace;
  PlantedFaults& faults;
  const std::set<int>& checked_steps;
  std::function<void()> after_each_step = [] {};

  void operator()(Device& device, Communicator& transport) const;
};

}  // namespace parity
