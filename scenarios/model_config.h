#pragma once

#include <string>

#include "core/files.h"
#include "scenarios/settings.h"
#include "scenarios/workload.h"

namespace parity {

// The keys of a Hugging Face config.json, less those that cannot change the arithmetic.
Settings parse_config_json(const Path& path);

// Gives Hugging Face's keys their meaning. An absent key has Hugging Face's default; one that asks
// for a feature we lack is refused.
ModelConfig read_model_config(Settings keys);

// Whether a key describes what a family adds to a Llama.
bool is_family_key(const std::string& name);

// A config.json that `transformers` loads.
std::string to_config_json(const ModelConfig& model, Index seq_len);

}  // namespace parity
