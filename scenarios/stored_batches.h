#pragma once

#include "core/safetensors.h"
#include "scenarios/batches.h"

namespace parity {

// What a file of batches fixes of a workload.
struct StoredBatchCounts {
  Path file;
  DataConfig data;
  Index train = 0;
  Index validation = 0;
};

// A seed folder's batches. Opening checks the header against the model. Throws InputError.
class StoredBatches final : public BatchSource {
 public:
  StoredBatches(SafetensorsFile file, ModelConfig model);

  const StoredBatchCounts& counts() const { return counts_; }
  Batch train(int step, Range rows) const override { return read("train", step - 1, rows); }
  Batch validation(int index, Range rows) const override { return read("validation", index, rows); }
  int validation_batches() const override { return static_cast<int>(counts_.validation); }

  // Of the validation batches and the first `steps` training batches.
  void check_values(int steps) const;

 private:
  [[noreturn]] void reject(const std::string& cause) const;
  const SafetensorsFile::Entry& entry(const std::string& name) const;
  Batch read(const std::string& split, Index index, Range rows) const;
  void check_batch(const std::string& split, Index index) const;

  SafetensorsFile file_;
  ModelConfig model_;
  StoredBatchCounts counts_;
};

// The tensors of such a file.
std::map<std::string, HostTensor> to_tensors(const BatchSource& source, const Workload& workload);

}  // namespace parity
