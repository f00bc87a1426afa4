#pragma once

#include "parallel/schedule/action.h"

namespace parity {

// Keeps the forward passes alone, for validation.
Schedule forward_only(Schedule schedule);

// In a pipeline a stage's microbatches follow each other closely, so its weights stay gathered from
// its first action to its last, and its gradients are reduced once. Without a pipeline nothing is
// added, and each block is gathered, freed and reduced around each use.
Schedule add_sharding(Schedule schedule);

// Adds a send and a receive wherever a result leaves its rank. Each pair sits at one point of one
// global order, so no two ranks can wait for each other, even where a send waits for its receive.
Schedule add_transfers(const Schedule& schedule);

// The schedules that the ranks of a case execute.
struct Schedules {
  explicit Schedules(const Schedule& computing)
      : training(add_transfers(add_sharding(computing))),
        validation(add_transfers(add_sharding(forward_only(computing)))) {}

  Schedule training;
  Schedule validation;
};

}  // namespace parity
