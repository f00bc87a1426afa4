#include "scenarios/workload.h"

#include <fmt/core.h>

namespace parity {

std::vector<WeightSpec> weights_of(const ModelConfig& model) {
  const Index hidden = model.hidden_size;
  const Index query_width = model.num_attention_heads * model.head_dim;
  const Index key_width = model.num_key_value_heads * model.head_dim;

  std::vector<WeightSpec> weights{{"model.embed_tokens.weight", {model.vocab_size, hidden}}};
  for (Index layer = 0; layer < model.num_hidden_layers; ++layer) {
    const auto add = [&](const char* module, const Shape& shape) {
      weights.push_back({fmt::format("model.layers.{}.{}.weight", layer, module), shape});
    };
    add("input_layernorm", {hidden});
    add("self_attn.q_proj", {query_width, hidden});
    add("self_attn.k_proj", {key_width, hidden});
    add("self_attn.v_proj", {key_width, hidden});
    add("self_attn.o_proj", {hidden, query_width});
    add("post_attention_layernorm", {hidden});
    add("mlp.gate_proj", {model.intermediate_size, hidden});
    add("mlp.up_proj", {model.intermediate_size, hidden});
    add("mlp.down_proj", {hidden, model.intermediate_size});
  }
  weights.push_back({"model.norm.weight", {hidden}});
  weights.push_back({"lm_head.weight", {model.vocab_size, hidden}});
  return weights;
}

double parameter_count(const ModelConfig& model) {
  double count = 0;
  for (const WeightSpec& weight : weights_of(model)) {
    count += static_cast<double>(weight.shape.rows()) * static_cast<double>(weight.shape.columns());
  }
  return count;
}

}  // namespace parity
