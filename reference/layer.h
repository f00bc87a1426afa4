#pragma once

#include <fmt/core.h>

#include "core/random.h"
#include "reference/block.h"

namespace parity::reference {

// 1 where sees(query, key), and else 0.
template <class P, class Sees>
Matrix<P> mask_of(Index queries, Index keys, Sees sees) {
  Matrix<P> mask(queries, keys);
  for (Index q = 0; q < queries; ++q) {
    for (Index k = 0; k < keys; ++k) mask(q, k) = sees(q, k) ? 1 : 0;
  }
  return mask;
}

// A transformer layer. It can be unrolled: a pass attends to the keys and values of the earlier
// passes too, and the backward passes go in the opposite order.
template <class P>
class Layer {
 public:
  Layer(std::string name, const ModelConfig& sizes, Index positions, std::uint64_t seed,
        WeightTable<P>& w)
      : name_(std::move(name)),
        sizes_(sizes),
        seed_(seed),
        rope_(positions, sizes.head_dim, sizes.rope_theta),
        attention_norm_(w[name_ + ".input_layernorm"]),
        wq_(w[name_ + ".self_attn.q_proj"]),
        wk_(w[name_ + ".self_attn.k_proj"]),
        wv_(w[name_ + ".self_attn.v_proj"]),
        wo_(w[name_ + ".self_attn.o_proj"]),
        mlp_norm_(w[name_ + ".post_attention_layernorm"]),
        w_gate_(w[name_ + ".mlp.gate_proj"]),
        w_up_(w[name_ + ".mlp.up_proj"]),
        w_down_(w[name_ + ".mlp.down_proj"]) {}

  void forget_passes() { passes_.clear(); }

  // The mask is [S, passes · S].
  Matrix<P> forward(const Matrix<P>& x, const Matrix<P>& mask, const Row& row) {
    const double eps = sizes_.rms_norm_eps;
    Pass s{x, rms_norm(x, attention_norm_, eps)};
    s.qkv = {rope_.forward(linear(s.x_normed, wq_)),
             after_earlier(&Qkv<P>::k, rope_.forward(linear(s.x_normed, wk_))),
             after_earlier(&Qkv<P>::v, linear(s.x_normed, wv_))};
    s.attended = attention(s.qkv, sizes_.head_dim, mask, dropout(row, mask));
    s.h = P::round(x + linear(s.attended.output, wo_));

    s.h_normed = rms_norm(s.h, mlp_norm_, eps);
    s.gate_up = {linear(s.h_normed, w_gate_), linear(s.h_normed, w_up_)};
    s.gated = swiglu(s.gate_up);
    Matrix<P> y = P::round(s.h + linear(s.gated, w_down_));
    passes_.push_back(std::move(s));
    return y;
  }

  Matrix<P> backward(const Matrix<P>& dy) {
    const double eps = sizes_.rms_norm_eps;
    const Pass s = std::move(passes_.back());
    passes_.pop_back();
    const auto [dgate, dup] = swiglu_backward(linear_backward(dy, s.gated, w_down_), s.gate_up);
    const Matrix<P> dh_normed = P::round(linear_backward(dgate, s.h_normed, w_gate_) +
                                         linear_backward(dup, s.h_normed, w_up_));
    const Matrix<P> dh = P::round(dy + rms_norm_backward(dh_normed, s.h, mlp_norm_, eps));

    const Matrix<P> dattended = linear_backward(dh, s.attended.output, wo_);
    auto [dq, dk, dv] = attention_backward(dattended, s.qkv, s.attended, sizes_.head_dim);
    if (s.later_dk.size() > 0) {
      dk = P::round(dk + s.later_dk);
      dv = P::round(dv + s.later_dv);
    }
    const Index own = dy.rows();
    if (!passes_.empty()) {
      passes_.back().later_dk = dk.topRows(dk.rows() - own);
      passes_.back().later_dv = dv.topRows(dv.rows() - own);
    }
    const Matrix<P> dx_normed =
        P::round(linear_backward(rope_.backward(dq), s.x_normed, wq_) +
                 linear_backward(rope_.backward(dk.bottomRows(own)), s.x_normed, wk_) +
                 linear_backward<P>(dv.bottomRows(own), s.x_normed, wv_));
    return P::round(dh + rms_norm_backward(dx_normed, s.x, attention_norm_, eps));
  }

 private:
  struct Pass {
    Matrix<P> x, x_normed, h, h_normed, gated;
    Qkv<P> qkv;  // with the keys and values of all the passes so far
    Attended<P> attended;
    GateUp<P> gate_up;
    Matrix<P> later_dk, later_dv;  // from the passes after this one
  };

  Matrix<P> after_earlier(Matrix<P> Qkv<P>::* part, Matrix<P> own) const {
    if (passes_.empty()) return own;
    const Matrix<P>& earlier = passes_.back().qkv.*part;
    Matrix<P> all(earlier.rows() + own.rows(), own.cols());
    all << earlier, own;
    return all;
  }

  // Each pass draws for a tensor [rows, heads, queries, keys].
  std::vector<Matrix<P>> dropout(const Row& row, const Matrix<P>& mask) const {
    const double rate = sizes_.attention_dropout;
    if (rate == 0 || !row.training_step) return {};
    const Random random(seed_, fmt::format("{}.self_attn dropout {}", name_, passes_.size()),
                        *row.training_step);
    const Index heads = sizes_.num_attention_heads;
    std::vector<Matrix<P>> factors;
    Array draws = Array::zeros({mask.rows(), mask.cols()});
    for (Index head = 0; head < heads; ++head) {
      random.fill_uniform(draws.values, (row.index * heads + head) * mask.size());
      factors.push_back(((as_matrix(draws).array() >= rate).template cast<double>() / (1 - rate))
                            .template cast<Scalar<P>>());
    }
    return factors;
  }

  std::string name_;
  ModelConfig sizes_;
  std::uint64_t seed_;
  Rope<P> rope_;
  Weight<P>&attention_norm_, &wq_, &wk_, &wv_, &wo_, &mlp_norm_, &w_gate_, &w_up_, &w_down_;
  std::vector<Pass> passes_;
};

}  // namespace parity::reference
