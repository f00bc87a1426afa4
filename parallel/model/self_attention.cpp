#include "parallel/model/self_attention.h"

#include <cmath>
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

SelfAttention::SelfAttention(Rank& rank, ParameterGroup& group, std::string name,
                             const ModelConfig& model)
    : rank_(rank),
      name_(std::move(name)),
      head_dim_(model.head_dim),
      rope_theta_(model.rope_theta),
      q_proj_(rank, group, name_ + ".q_proj", projection(model, model.num_attention_heads),
              Split::rows),
      k_proj_(rank, group, name_ + ".k_proj", projection(model, model.num_key_value_heads),
              Split::rows),
      v_proj_(rank, group, name_ + ".v_proj", projection(model, model.num_key_value_heads),
              Split::rows),
      o_proj_(rank, group, name_ + ".o_proj",
              {model.hidden_size, model.num_attention_heads * model.head_dim}, Split::columns) {}

Tensor SelfAttention::forward(const Tensor& x, Saved& saved) {
  const Tensor q = rope("rope_q", by_head(q_proj_.forward(x)), Turn::forward);  // [B, S, H/n, d]
  const Tensor k = rope("rope_k", by_head(k_proj_.forward(x)), Turn::forward);  // [B, S, KV/n, d]
  const Tensor v = by_head(v_proj_.forward(x));
  const Shape per_query{q.shape()[0], q.shape()[2], q.shape()[1]};
  saved.x = x;
  saved.attention = {q, k, v, rank_.empty_like(q), rank_.empty(rank_.master(), per_query)};
  rank_.launch({name_, "attention"}, saved.attention);
  saved.heads = by_token(saved.attention.out);

  Sum y(rank_, x.dtype(), x.shape());
  o_proj_.add_forward(saved.heads, y);  // the term of this rank's heads
  return y.all_reduce({name_, "all_reduce"}, rank_.tp());
}

Tensor SelfAttention::input_gradient(const Tensor& dy, Saved& saved) {
  const kernel::Attention attention = std::exchange(saved.attention, {});
  const kernel::AttentionGradient gradient{
      attention, by_head(o_proj_.input_gradient(dy)), rank_.empty_like(attention.q),
      rank_.empty_like(attention.k), rank_.empty_like(attention.v)};
  rank_.launch({name_, "attention_gradient"}, gradient);
  saved.dy = dy;
  saved.dq = by_token(rope("rope_q_gradient", gradient.dq, Turn::back));
  saved.dk = by_token(rope("rope_k_gradient", gradient.dk, Turn::back));
  saved.dv = by_token(gradient.dv);

  Sum dx(rank_, dy.dtype(), dy.shape());
  q_proj_.add_input_gradient(saved.dq, dx);
  k_proj_.add_input_gradient(saved.dk, dx);
  v_proj_.add_input_gradient(saved.dv, dx);
  return dx.all_reduce({name_, "all_reduce_gradient"}, rank_.tp());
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

Tensor SelfAttention::rope(std::string_view operation, const Tensor& x, Turn turn) {
  if (!cos_) make_rope_tables(x.shape()[1]);
  Tensor y = rank_.empty_like(x);
  rank_.launch({name_, operation}, kernel::Rope{x, cos_, sin_, y, turn == Turn::back});
  return y;
}

// In fp64 and rounded once: an fp32 angle at a late position is off by far more than round-off.
void SelfAttention::make_rope_tables(Index positions) {
  const Index pairs = head_dim_ / 2;
  Array cos = Array::zeros({positions, pairs});
  Array sin = cos;
  for (Index at = 0; at < positions * pairs; ++at) {
    const Index position = at / pairs;
    const double exponent = -static_cast<double>(at % pairs) / static_cast<double>(pairs);
    const double angle = static_cast<double>(position) * std::pow(rope_theta_, exponent);
    cos.values[at] = std::cos(angle);
    sin.values[at] = std::sin(angle);
  }
  cos_ = rank_.upload(narrow(cos, rank_.master()));
  sin_ = rank_.upload(narrow(sin, rank_.master()));
}

}  // namespace parity
