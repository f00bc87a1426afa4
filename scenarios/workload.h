#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.h"

namespace parity {

// A Llama, under Hugging Face's config keys.
struct ModelConfig {
  Index vocab_size = 0;
  Index hidden_size = 0;
  Index intermediate_size = 0;
  Index num_hidden_layers = 0;
  Index num_attention_heads = 0;
  Index num_key_value_heads = 0;
  Index head_dim = 0;
  double rms_norm_eps = 1e-5;
  double rope_theta = 10000;
  std::optional<Index> pad_token_id;  // this token's embedding gets no gradient

  friend bool operator==(const ModelConfig&, const ModelConfig&) = default;
};

struct DataConfig {
  Index global_batch = 16;
  Index seq_len = 64;
};

struct TrainingConfig {
  int steps = 10;
  int validate_every = 0;  // 0: never
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip_norm = 1;

  bool validates_after(int step) const { return validate_every > 0 && step % validate_every == 0; }
};

// What is computed. With its seed, it alone fixes the right answer.
struct Workload {
  std::uint64_t seed = 0;
  ModelConfig model;
  DataConfig data;
  TrainingConfig training;
};

struct WeightSpec {
  std::string name;
  Shape shape;
};

// The model's weights, in the order in which the forward pass uses them.
std::vector<WeightSpec> weights_of(const ModelConfig& model);

// As a double, because a mistyped model can overflow an integer.
double parameter_count(const ModelConfig& model);

}  // namespace parity
