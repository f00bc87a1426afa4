#pragma once

#include "core/curves.h"
#include "core/precision.h"
#include "reference/model.h"
#include "scenarios/loss_scale.h"
#include "scenarios/seed.h"

namespace parity::reference {

// Stands in for another order of sums: at every step the model sees each weight times
// 1 + size·U(−1, 1). The optimizer keeps the weights themselves.
struct Jitter {
  double size = 0;
  int draw = 0;               // runs with different draws are independent
  bool of_optimizer = false;  // the norm and the bias corrections also err, as fp32 kernels' do
  double tip = 0;             // a router's choice that is this close goes the other way
};

Disturbance disturbance_of(const Jitter& jitter, std::uint64_t seed, int step);

struct Run {
  Curves curves;
  NamedArrays final_weights;
  Curve norm_errors;  // relative, where the optimizer is jittered
};

// Trains freely from the seed, for all the workload's steps. Those that are `skipped` make no
// update.
Run train(
    const Workload& workload, const SeedData& seed, Precision precision, const Jitter& jitter,
    ThreadPool& pool, const std::function<void()>& after_each_step = [] {},
    const SkippedSteps& skipped = {});

}  // namespace parity::reference
