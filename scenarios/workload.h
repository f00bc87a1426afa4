#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/files.h"
#include "core/precision.h"
#include "core/routing_rule.h"
#include "core/shape.h"

namespace parity {

inline constexpr Index kMaxSteps = 1'000'000;

enum class Family : std::uint8_t { llama, llava, eagle };
inline constexpr std::array<std::string_view, 3> kFamilyNames{"llama", "llava", "eagle"};

// EAGLE unrolls its draft layer this many times, and weighs the loss of step t by the decay to the
// t.
inline constexpr int kDraftSteps = 4;
inline constexpr double kDraftDecay = 0.9;

// LLaVA's encoder. Images are square, with three channels.
struct VisionConfig {
  Index hidden_size = 96;  // in bf16, round-off often drowns the gradients of a narrower one
  Index intermediate_size = 144;
  Index num_hidden_layers = 2;
  Index num_attention_heads = 4;
  Index image_size = 16;
  Index patch_size = 4;
  Index image_token_id = 0;

  Index patches() const { return (image_size / patch_size) * (image_size / patch_size); }
  Index values_per_patch() const { return 3 * patch_size * patch_size; }

  friend bool operator==(const VisionConfig&, const VisionConfig&) = default;
};

// Llama 3.1's, which slows RoPE's low frequencies by `factor`.
struct RopeScaling {
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 1;
  Index original_max_position_embeddings = 1;

  friend bool operator==(const RopeScaling&, const RopeScaling&) = default;
};

// In some layers, a mixture of SwiGLU experts stands in for the MLP.
struct ExpertsConfig {
  std::set<std::string> layers;  // by name
  RoutingRule routing;
  Index width = 0;
  Index shared_width = 0;     // of one more expert, which every token goes through
  bool gates_shared = false;  // by σ(x · w)

  explicit operator bool() const { return !layers.empty(); }
  const char* shared_module() const { return gates_shared ? "shared_expert" : "shared_experts"; }

  friend bool operator==(const ExpertsConfig&, const ExpertsConfig&) = default;
};

std::string decoder_layer_name(Index i);
inline std::string router_of(const std::string& layer) { return layer + ".mlp.gate"; }
inline constexpr std::string_view kRouterBias = ".e_score_correction_bias";

// A Llama, under Hugging Face's config keys, and what a family adds to it.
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
  std::optional<Index> pad_token_id;  // looking this token up gives its row no gradient
  bool tie_word_embeddings = false;
  double attention_dropout = 0;
  std::optional<RopeScaling> rope_scaling;
  std::string_view model_type = "llama";  // only a name for the next four
  bool qkv_bias = false;
  bool head_norms = false;  // on each head's query and key, before RoPE
  std::optional<Index> sliding_window;
  ExpertsConfig experts;
  Family family = Family::llama;
  VisionConfig vision;
  std::vector<std::string> frozen;  // names of weights, or of modules that hold them

  // The vision encoder's layers have the form of the decoder's, in these sizes.
  ModelConfig encoder() const;
  std::string head_weight() const {
    return tie_word_embeddings ? "model.embed_tokens.weight" : "lm_head.weight";
  }
  // Of a width that tp splits, the features that make one term of an exact sum.
  Index chunk_of(Index width) const { return width / std::gcd(width, num_key_value_heads); }
  // EAGLE also freezes its base model.
  bool is_frozen(const std::string& weight) const;
  bool has_gradient(const std::string& weight) const {
    return !is_frozen(weight) && role_of(weight) != Role::balance;
  }
  Role role_of(std::string_view weight) const;

  friend bool operator==(const ModelConfig&, const ModelConfig&) = default;
};

struct DataConfig {
  Index global_batch = 16;
  Index seq_len = 64;
  bool packed = false;
  std::optional<Path> tokens;
  std::optional<Index> eos_token_id;  // ends a document of the token file
  std::set<Index> unlabelled_rows;
  Index images_per_row = 0;  // at most
  std::optional<Index> decoder_seq_len;
  std::optional<Index> exact_chunk;

  // Of a row, as the decoder sees it.
  Index positions() const { return decoder_seq_len.value_or(seq_len); }

  // The positions that make one term of an exact sum. By default length / gcd(length, 8).
  Index chunk() const { return exact_chunk.value_or(positions() / std::gcd(positions(), 8)); }
};

enum class LrSchedule : std::uint8_t { constant, linear, cosine, sqrt };
inline constexpr std::array<std::string_view, 4> kLrScheduleNames{"constant", "linear", "cosine",
                                                                  "sqrt"};

// Whose tokens a router's balancing loss counts together.
enum class Balancing : std::uint8_t { none, sequence, batch };
inline constexpr std::array<std::string_view, 3> kBalancingNames{"none", "sequence", "batch"};

struct TrainingConfig {
  int steps = 10;
  int validate_every = 0;  // 0: never
  bool validate_at_start = false;
  double lr = 1e-3;
  int warmup_steps = 0;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip_norm = 1;
  std::set<std::string> no_decay;  // names of weights
  bool warmup_from_zero = false;
  // The rate falls over the last `decay_steps` of `schedule_steps`.
  LrSchedule lr_schedule = LrSchedule::constant;
  Index schedule_steps = 1;
  Index decay_steps = 1;
  double min_lr_ratio = 0;
  Balancing balancing_loss = Balancing::none;
  double balancing_weight = 0.01;
  double bias_update_rate = 0;
  bool centre_bias_updates = false;
  double loss_scale = 65536;     // at the first step, in fp16
  int loss_scale_window = 2000;  // it doubles after this many steps in a row without an overflow

  // Step 0 only validates, if it happens at all.
  int first_step() const { return validate_at_start ? 0 : 1; }
  std::set<int> all_steps() const {
    std::set<int> all;
    for (int step = first_step(); step <= steps; ++step) all.insert(all.end(), step);
    return all;
  }
  bool validates_after(int step) const {
    return step == 0 ? validate_at_start : validate_every > 0 && step % validate_every == 0;
  }
  double lr_at(int step) const;
  double decay_of(const std::string& weight) const {
    return no_decay.contains(weight) ? 0 : weight_decay;
  }
};

// What is computed. With its seed, it alone fixes the right answer.
struct Workload {
  std::uint64_t seed = 0;
  ModelConfig model;
  DataConfig data;
  TrainingConfig training;

  // Whether the weight is a router's bias that each step moves.
  bool balances(const std::string& weight) const {
    return training.bias_update_rate > 0 && model.role_of(weight) == Role::balance &&
           !model.is_frozen(weight);
  }
};

struct WeightSpec {
  std::string name;
  Shape shape;
  bool frozen = false;  // it has no gradient and no optimizer state
  Role role = Role::weight;
};

// The model's weights, in the order in which the forward pass first uses them.
std::vector<WeightSpec> weights_of(const ModelConfig& model);

// Whether `name` is `module`, or lies in it: "model.layers.1" does not hold "model.layers.10".
bool lies_in(std::string_view name, std::string_view module);

// As a double, because a mistyped model can overflow an integer.
double parameter_count(const ModelConfig& model);

}  // namespace parity
