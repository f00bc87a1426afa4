#pragma once

#include <optional>

#include "core/files.h"
#include "scenarios/seed.h"
#include "scenarios/stored_batches.h"

// A seed on disk: a Hugging Face Llama folder, with or without a file of batches.
// All of these throw InputError.
namespace parity {

inline constexpr const char* kConfigFile = "config.json";

// Checks the files' headers against the model, and says which batches there are.
std::optional<StoredBatchCounts> inspect_seed_folder(const Path& folder, const ModelConfig& model);

// Reads what `folder` has, and draws the rest from the workload's seed.
SeedData make_seed(const Workload& workload, const std::optional<Path>& folder);

// Replaces only a seed that parity wrote.
void write_seed_folder(const Path& folder, const Workload& workload, const SeedData& seed);

}  // namespace parity
