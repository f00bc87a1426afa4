#pragma once

#include <map>
#include <string>

#include "core/host_tensor.h"
#include "scenarios/batches.h"

namespace parity {

using Weights = std::map<std::string, HostTensor>;  // fp32

// All that a run starts from.
struct SeedData {
  Weights weights;
  std::shared_ptr<const BatchSource> batches;
};

// Draws the weights that are not `given`. Matrices have deviation 1/√fan_in, the embedding 1, and
// norm weights lie in (0.5, 1.5): with smaller ones attention is nearly uniform and hides bugs, and
// with larger ones bf16 is too noisy to judge.
Weights draw_weights(const Workload& workload, Weights given = {});

}  // namespace parity
