#pragma once

#include <fmt/core.h>

#include "core/random.h"
#include "reference/attention.h"
#include "reference/mixture.h"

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

inline bool is_in_window(Index query, Index key, const ModelConfig& model) {
  return !model.sliding_window || key > query - *model.sliding_window;
}

// norm(x Wᵀ + b), with one norm for each head. A model may lack the bias and the norm.
template <class P>
class HeadProjection {
 public:
  // `prefix` is like "model.layers.0.self_attn.q".
  HeadProjection(const std::string& prefix, const ModelConfig& sizes, WeightTable<P>& w)
      : w_(w[prefix + "_proj"]),
        bias_(w.find(prefix + "_proj.bias")),
        norm_(w.find(prefix + "_norm.weight")),
        d_(sizes.head_dim),
        eps_(sizes.rms_norm_eps) {}

  Matrix<P> forward(const Matrix<P>& x) const {
    const Matrix<P> y = projected(x);
    return norm_ ? in_rows_of(y.cols(), rms_norm(in_rows_of(d_, y), *norm_, eps_)) : y;
  }

  Matrix<P> backward(Matrix<P> dy, const Matrix<P>& x) {
    if (norm_) {
      const Matrix<P> heads = in_rows_of(d_, projected(x));
      dy = in_rows_of(dy.cols(), rms_norm_backward(in_rows_of(d_, dy), heads, *norm_, eps_));
    }
    if (bias_) add_bias_backward(dy, *bias_);
    return linear_backward(dy, x, w_);
  }

 private:
  static Matrix<P> in_rows_of(Index width, const Matrix<P>& x) {
    return x.template reshaped<Eigen::RowMajor>(x.size() / width, width);
  }
  Matrix<P> projected(const Matrix<P>& x) const {
    return bias_ ? add_bias(linear(x, w_), *bias_) : linear(x, w_);
  }

  Weight<P>& w_;
  Weight<P>*bias_, *norm_;
  Index d_;
  double eps_;
};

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
        rope_(positions, sizes.head_dim, sizes.rope_theta, sizes.rope_scaling),
        attention_norm_(w[name_ + ".input_layernorm"]),
        q_(name_ + ".self_attn.q", sizes, w),
        k_(name_ + ".self_attn.k", sizes, w),
        v_(name_ + ".self_attn.v", sizes, w),
        wo_(w[name_ + ".self_attn.o_proj"]),
        mlp_norm_(w[name_ + ".post_attention_layernorm"]) {
    if (sizes.experts.layers.contains(name_)) {
      mlp_ = std::make_unique<Mixture<P>>(name_ + ".mlp", sizes.experts, w);
    } else {
      mlp_ = std::make_unique<Mlp<P>>(name_ + ".mlp", w);
    }
  }

  const ModelConfig& sizes() const { return sizes_; }
  void forget_passes() {
    passes_.clear();
    mlp_->forget_passes();
  }

  // The mask is [S, passes · S].
  Matrix<P> forward(const Matrix<P>& x, const Matrix<P>& mask, const Row& row) {
    const double eps = sizes_.rms_norm_eps;
    Pass s{x, rms_norm(x, attention_norm_, eps)};
    s.qkv = {rope_.forward(q_.forward(s.x_normed)),
             after_earlier(&Qkv<P>::k, rope_.forward(k_.forward(s.x_normed))),
             after_earlier(&Qkv<P>::v, v_.forward(s.x_normed))};
    s.attended = attention(s.qkv, sizes_.head_dim, mask, dropout(row, mask));
    s.h = P::round(x + linear(s.attended.output, wo_));

    s.h_normed = rms_norm(s.h, mlp_norm_, eps);
    Matrix<P> y = P::round(s.h + mlp_->forward(s.h_normed, row));
    passes_.push_back(std::move(s));
    return y;
  }

  Matrix<P> backward(const Matrix<P>& dy, const Row& row) {
    const double eps = sizes_.rms_norm_eps;
    const Pass s = std::move(passes_.back());
    passes_.pop_back();
    const Matrix<P> dh_normed = mlp_->backward(dy, s.h_normed, row);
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
        P::round(q_.backward(rope_.backward(dq), s.x_normed) +
                 k_.backward(rope_.backward(dk.bottomRows(own)), s.x_normed) +
                 v_.backward(dv.bottomRows(own), s.x_normed));
    return P::round(dh + rms_norm_backward(dx_normed, s.x, attention_norm_, eps));
  }

 private:
  struct Pass {
    Matrix<P> x, x_normed, h, h_normed;
    Qkv<P> qkv;  // with the keys and values of all the passes so far
    Attended<P> attended;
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
  Weight<P>& attention_norm_;
  HeadProjection<P> q_, k_, v_;
  Weight<P>&wo_, &mlp_norm_;
  std::unique_ptr<FeedForward<P>> mlp_;
  std::vector<Pass> passes_;
};

}  // namespace parity::reference
