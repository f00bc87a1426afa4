#pragma once

#include "harness/processes/launcher.h"
#include "harness/processes/worker_pool.h"

namespace parity {

// Waits for the other processes. Throws InputError if some never come.
using Recruit = std::function<WorkerPool&()>;

// This process's part in a job that mpirun, srun or torchrun has started. Every process is a rank
// of each case that is large enough. Rank 0 also calls `judge`, which must not throw, and whose
// status all of them return. They meet through a file in `folder`, which all must see.
int take_part_in_job(const Launcher& launcher, const Path& folder, double timeout,
                     const std::function<int(const Recruit&)>& judge);

}  // namespace parity
