#include "parallel/model/self_attention.h"

#include <utility>

namespace parity {
namespace {

Shape projection(const ModelConfig& model, Index heads) {
  return {heads * model.head_dim, model.hidden_size};
}

// [B, S, heads, d] as [B, S, heads·d]
Tensor by_token(const Tensor& x) {
  const Shape& shape = x.shape();
  return x.reshaped({shape[0], shape[1], shape[2] * shape[3]});
}

}  // namespace

SelfAttention::SelfAttention(const Scope& scope, const ModelConfig& sizes, std::uint64_t seed,
                             MaskRule rule)
    : tp_(scope.sequence.tp()),
      name_(scope.name),
      head_dim_(sizes.head_dim),
      q_proj_(scope / "q_proj", projection(sizes, sizes.num_attention_heads), Split::rows),
      k_proj_(scope / "k_proj", projection(sizes, sizes.num_key_value_heads), Split::rows),
      v_proj_(scope / "v_proj", projection(sizes, sizes.num_key_value_heads), Split::rows),
      o_proj_(scope / "o_proj", {sizes.hidden_size, sizes.num_attention_heads * sizes.head_dim},
              Split::columns),
      rope_(scope, sizes),
      attention_(scope, sizes, seed, std::move(rule)) {}

Tensor SelfAttention::forward(const Tensor& x, const Microbatch& microbatch,
                              Attention::KeyBlocks earlier, Saved& saved) {
  const Crossing at{name_, Flow::forward};
  const auto [all_x, qkv] =
      tp_.gather_and_multiply(at, x, {q_proj_.forward(), k_proj_.forward(), v_proj_.forward()});
  const Tensor q = rope_.turn({name_, "rope_q"}, by_head(qkv[0]), at.flow);  // [B, S, H/n, d]
  const Tensor k = rope_.turn({name_, "rope_k"}, by_head(qkv[1]), at.flow);  // [B, S, KV/n, d]
  earlier.push_back(std::make_shared<Attention::KeyBlock>(KeyValues{k, by_head(qkv[2])}));
  saved.x = all_x;
  saved.attention = attention_.forward(q, std::move(earlier), microbatch);
  saved.heads = by_token(saved.attention.out);
  return tp_.multiply_and_reduce(at, {{saved.heads, o_proj_.forward()}});
}

Tensor SelfAttention::input_gradient(const Tensor& dy, const Microbatch& microbatch, Saved& saved) {
  const Crossing at{name_, Flow::backward};
  const auto [all_dy, dheads] = tp_.gather_and_multiply(at, dy, {o_proj_.backward()});
  const Attention::Saved attention = std::exchange(saved.attention, {});
  const Tensor dq = attention_.backward(by_head(dheads[0]), attention, microbatch);
  const auto& [dk, dv] = attention.blocks.back()->gradient;
  saved.dy = all_dy;
  saved.dq = by_token(rope_.turn({name_, "rope_q_gradient"}, dq, at.flow));
  saved.dk = by_token(rope_.turn({name_, "rope_k_gradient"}, dk, at.flow));
  saved.dv = by_token(dv);
  return tp_.multiply_and_reduce(at, {{saved.dq, q_proj_.backward()},
                                      {saved.dk, k_proj_.backward()},
                                      {saved.dv, v_proj_.backward()}});
}

void SelfAttention::weight_gradient(const Saved& saved) {
  o_proj_.weight_gradient(saved.dy, saved.heads);
  q_proj_.weight_gradient(saved.dq, saved.x);
  k_proj_.weight_gradient(saved.dk, saved.x);
  v_proj_.weight_gradient(saved.dv, saved.x);
}

Tensor SelfAttention::by_head(const Tensor& x) const {
  return x.reshaped({x.shape()[0], x.shape()[1], x.columns() / head_dim_, head_dim_});
}

}  // namespace parity
