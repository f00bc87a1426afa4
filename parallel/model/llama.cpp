#include "parallel/model/llama.h"

#include <fmt/core.h>

#include "parallel/model/mlp.h"
#include "parallel/model/self_attention.h"
#include "parallel/model/vocabulary.h"

namespace parity::llama {
namespace {

class DecoderLayer final : public Block {
 public:
  DecoderLayer(Rank& rank, const Workload& workload, Index layer)
      : Block(rank, fmt::format("model.layers.{}", layer), rank.working(), hidden_states(workload)),
        attention_norm_(rank, parameters(), name() + ".input_layernorm", workload.model),
        attention_(rank, parameters(), name() + ".self_attn", workload.model),
        mlp_norm_(rank, parameters(), name() + ".post_attention_layernorm", workload.model),
        mlp_(rank, parameters(), name() + ".mlp", workload.model) {}

  Tensor forward(const Tensor& x, const Microbatch& /*microbatch*/, std::any& saved) override {
    auto& s = saved.emplace<Saved>();
    const Tensor attended =
        attention_.forward(attention_norm_.forward(x, s.attention_norm), s.attention);
    const Tensor h = rank().add({name(), "add_attention"}, x, attended);
    const Tensor mixed = mlp_.forward(mlp_norm_.forward(h, s.mlp_norm), s.mlp);
    return rank().add({name(), "add_mlp"}, h, mixed);
  }

  Tensor input_gradient(const Tensor& dy, std::any& saved) override {
    auto& s = std::any_cast<Saved&>(saved);
    const Tensor via_mlp = mlp_norm_.input_gradient(mlp_.input_gradient(dy, s.mlp), s.mlp_norm);
    const Tensor dh = rank().add({name(), "add_mlp_gradient"}, dy, via_mlp);
    const Tensor via_attention = attention_norm_.input_gradient(
        attention_.input_gradient(dh, s.attention), s.attention_norm);
    return rank().add({name(), "add_attention_gradient"}, dh, via_attention);
  }

  void weight_gradient(const std::any& saved) override {
    const auto& s = std::any_cast<const Saved&>(saved);
    mlp_.weight_gradient(s.mlp);
    mlp_norm_.weight_gradient(s.mlp_norm);
    attention_.weight_gradient(s.attention);
    attention_norm_.weight_gradient(s.attention_norm);
  }

 private:
  struct Saved {
    RmsNorm::Saved attention_norm;
    SelfAttention::Saved attention;
    RmsNorm::Saved mlp_norm;
    Mlp::Saved mlp;
  };

  RmsNorm attention_norm_;
  SelfAttention attention_;
  RmsNorm mlp_norm_;
  Mlp mlp_;
};

class FinalNorm final : public Block {
 public:
  FinalNorm(Rank& rank, const Workload& workload)
      : Block(rank, "model.norm", rank.working(), hidden_states(workload)),
        norm_(rank, parameters(), name(), workload.model) {}

  Tensor forward(const Tensor& x, const Microbatch& /*microbatch*/, std::any& saved) override {
    return norm_.forward(x, saved.emplace<RmsNorm::Saved>());
  }
  Tensor input_gradient(const Tensor& dy, std::any& saved) override {
    return norm_.input_gradient(dy, std::any_cast<RmsNorm::Saved&>(saved));
  }
  void weight_gradient(const std::any& saved) override {
    norm_.weight_gradient(std::any_cast<const RmsNorm::Saved&>(saved));
  }

 private:
  RmsNorm norm_;
};

}  // namespace

Range blocks_of_stage(const ModelConfig& model, int stage, int stages) {
  const Index layers = model.num_hidden_layers;
  const Index begin = stage == 0 ? 0 : 1 + stage * layers / stages;
  const Index end = stage + 1 == stages ? layers + 4 : 1 + (stage + 1) * layers / stages;
  return {begin, end - begin};
}

std::unique_ptr<Block> make_block(Rank& rank, const Workload& workload, Index place) {
  const Index layers = workload.model.num_hidden_layers;
  if (place == 0) return make_embedding(rank, workload);
  if (place <= layers) return std::make_unique<DecoderLayer>(rank, workload, place - 1);
  if (place == layers + 1) return std::make_unique<FinalNorm>(rank, workload);
  if (place == layers + 2) return make_head(rank, workload);
  return make_token_losses(rank, workload);
}

}  // namespace parity::llama
