#pragma once

#include "scenarios/schedule.h"

// The schedules in which microbatches go down the ranks and come back up: rank r holds the stages r
// and 2·ranks − 1 − r.
namespace parity {

Schedule zero_bubble_v(int ranks, int microbatches);

// Needs microbatches ≥ 2·ranks.
Schedule dual_pipe_v(int ranks, int microbatches);

}  // namespace parity
