#pragma once

#include "core/curves.h"
#include "core/thread_pool.h"
#include "scenarios/seed.h"

namespace parity::reference {

// Stands in for another order of sums: at every step the model sees each weight times
// 1 + size·U(−1, 1). The optimizer keeps the weights themselves.
struct Jitter {
  double size = 0;
  int draw = 0;  // runs with different draws are independent
};

struct Run {
  Curves curves;
  NamedArrays final_weights;
};

// Trains freely from the seed, for all the workload's steps.
Run train(const Workload& workload, const SeedData& seed, Dtype dtype, const Jitter& jitter,
          ThreadPool& pool);

}  // namespace parity::reference
