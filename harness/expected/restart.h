#pragma once

#include "compare/rules/tensor.h"
#include "core/thread_pool.h"
#include "scenarios/seed.h"

// The reference, restarted from a candidate's weights for one pass.
namespace parity {

// What one pass over the data must give, from given weights.
struct PassTargets {
  std::map<TensorKey, Target> tensors;
  LossTarget loss;
  double gradient_norm = 0;
  std::map<TensorKey, Array> routes;  // that the reference took
  NamedArrays biases;                 // of the routers, after the step
};

// What a candidate's pass started from, and the choices that it made.
struct RecordedPass {
  NamedArrays weights;
  std::vector<NamedArrays> routes;  // for each batch; none if it has not recorded them
  double loss_scale = 1;
  std::uint64_t hash = 0;
};

// How often a pass's round-off is measured.
enum class Draws : std::uint8_t { one, several };

struct Restart {
  const Workload& workload;
  const BatchSource& batches;
  int step;
  const RecordedPass& recorded;
  Precision precision;
  Precision emulation;  // in which the reference measures that precision's round-off
  Draws draws;
  ThreadPool& pool;
};

PassTargets training_targets(const Restart& restart);
PassTargets validation_targets(const Restart& restart);

}  // namespace parity
