#pragma once

#include "parallel/comm/communicator.h"
#include "parallel/observer.h"
#include "parallel/schedule/passes.h"
#include "scenarios/layout.h"
#include "scenarios/seed.h"

namespace parity {

// What all the ranks of a case are given.
struct Job {
  Job(const Workload& job_workload, const Seed& job_seed, const Layout& job_layout);

  const Workload& workload;
  const Seed& seed;
  Layout layout;
  Schedules schedules;
};

// One rank's whole run. It is the same code on every device and transport.
void train_rank(const Job& job, Device& device, Communicator& communicator, Observer& observer);

}  // namespace parity
