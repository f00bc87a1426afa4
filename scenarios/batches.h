#pragma once

#include <memory>
#include <vector>

#include "scenarios/workload.h"

namespace parity {

inline constexpr Index kIgnoredLabel = -100;

// Token ids and the labels to predict at the same positions, both [rows, seq_len].
struct Batch {
  Index rows = 0;
  Index seq_len = 0;
  std::vector<Index> input_ids;
  std::vector<Index> labels;
  std::vector<Index> position_ids;  // only if packed: 0 where a document starts
  // [rows, images_per_row, 3, size, size]. A row's n-th placeholder stands for its n-th image.
  std::vector<float> pixel_values;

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

// Rows of the workload's token file, or else walks of a sparse Markov chain, so that there is
// something to learn. Documents and images are added as the workload asks. Throws InputError.
std::unique_ptr<const BatchSource> draw_batches(const Workload& workload);

}  // namespace parity
