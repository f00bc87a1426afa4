#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/host_tensor.h"
#include "scenarios/workload.h"

namespace parity {

inline constexpr Index kIgnoredLabel = -100;

// Token ids and the labels to predict at the same positions, both [rows, seq_len].
struct Batch {
  Index rows = 0;
  Index seq_len = 0;
  std::vector<Index> input_ids;
  std::vector<Index> labels;

  Index label_count() const;
};

// Batches are made or read on demand, from any thread, so memory does not grow with the steps.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  virtual Batch train(int step, Range rows) const = 0;  // steps count from 1
  virtual Batch validation(int index, Range rows) const = 0;
  virtual int validation_batches() const = 0;
};

using Weights = std::map<std::string, HostTensor>;  // fp32

// All that a run starts from.
struct Seed {
  Weights weights;
  std::unique_ptr<const BatchSource> batches;
};

// Matrices have deviation 1/√fan_in, the embedding 1, and norm weights lie in (0.5, 1.5): with
// smaller ones attention is nearly uniform and hides bugs, and with larger ones bf16 is too noisy
// to judge.
Weights draw_weights(const Workload& workload);

// Walks of a sparse Markov chain, so that there is something to learn. Each row ignores a random
// prefix of its labels: unequal counts tell a mean over tokens from a mean of means.
std::unique_ptr<const BatchSource> draw_batches(const Workload& workload);

}  // namespace parity
