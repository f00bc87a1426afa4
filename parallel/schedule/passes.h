#pragma once

#include "scenarios/schedule.h"

// The passes that add actions put them where PyTorch does, and leave a schedule alone that has its
// own.
namespace parity {

// Keeps the forward passes alone, for validation.
Schedule forward_only(Schedule schedule);

// In a pipeline a stage's microbatches follow each other closely, so the three stages that a rank
// needs next stay gathered, and their gradients are reduced once. Without a pipeline nothing is
// added, and each block is gathered, freed and reduced around each use.
Schedule add_sharding(Schedule schedule);
Schedule add_reductions(Schedule schedule);

// Adds a send and a receive wherever a result leaves its rank. Each pair sits at one point of one
// global order, so no two ranks can wait for each other, even where a send waits for its receive.
Schedule add_transfers(const Schedule& schedule);

// No gradient flows to the stages before `first_trained`, since all their weights are frozen.
Schedule without_backward_before(int first_trained, Schedule schedule);

// The schedules that the ranks of a case execute.
struct Schedules {
  Schedules(const Schedule& given, int first_trained_stage)
      : training(without_backward_before(first_trained_stage,
                                         add_transfers(add_reductions(add_sharding(given))))),
        validation(add_transfers(add_sharding(forward_only(given)))) {}

  Schedule training;
  Schedule validation;
};

}  // namespace parity
