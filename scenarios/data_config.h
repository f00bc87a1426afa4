#pragma once

#include "scenarios/settings.h"
#include "scenarios/stored_batches.h"

namespace parity {

// Gives the keys of [data] their meaning. They override `usual`, and may only repeat what is
// `stored`. Throws InputError.
DataConfig read_data_config(Settings table, const DataConfig& usual, const ModelConfig& model,
                            const std::optional<StoredBatchCounts>& stored);

}  // namespace parity
