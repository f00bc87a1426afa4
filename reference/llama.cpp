#include "reference/llama.h"

#include <fmt/core.h>

#include "reference/operations.h"

namespace parity::reference {
namespace {

template <class P>
class WeightTable {
 public:
  explicit WeightTable(const NamedArrays& arrays) : arrays_(arrays) {
    for (const auto& [name, array] : arrays) {
      const Matrix<P> value = P::round(as_matrix(array).template cast<Scalar<P>>());
      weights_[name] = {value, Matrix<P>::Zero(value.rows(), value.cols())};
    }
  }

  Weight<P>& operator[](const std::string& module) { return weights_.at(module + ".weight"); }

  NamedArrays gradients() const {
    NamedArrays gradients;
    for (const auto& [name, weight] : weights_) {
      Array& gradient = gradients[name] = Array::zeros(arrays_.at(name).shape);
      as_matrix(gradient) = weight.gradient.template cast<double>();
    }
    return gradients;
  }

 private:
  const NamedArrays& arrays_;
  std::map<std::string, Weight<P>> weights_;
};

// A decoder layer. backward() belongs to the latest forward().
template <class P>
class Layer {
 public:
  Layer(const std::string& name, const ModelConfig& model, const Rope<P>& rope, WeightTable<P>& w)
      : eps_(model.rms_norm_eps),
        head_dim_(model.head_dim),
        rope_(rope),
        attention_norm_(w[name + ".input_layernorm"]),
        wq_(w[name + ".self_attn.q_proj"]),
        wk_(w[name + ".self_attn.k_proj"]),
        wv_(w[name + ".self_attn.v_proj"]),
        wo_(w[name + ".self_attn.o_proj"]),
        mlp_norm_(w[name + ".post_attention_layernorm"]),
        w_gate_(w[name + ".mlp.gate_proj"]),
        w_up_(w[name + ".mlp.up_proj"]),
        w_down_(w[name + ".mlp.down_proj"]) {}

  Matrix<P> forward(const Matrix<P>& x) {
    x_ = x;
    x_normed_ = rms_norm(x, attention_norm_, eps_);
    qkv_ = {rope_.forward(linear(x_normed_, wq_)), rope_.forward(linear(x_normed_, wk_)),
            linear(x_normed_, wv_)};
    attended_ = attention(qkv_, head_dim_);
    h_ = P::round(x + linear(attended_.output, wo_));

    h_normed_ = rms_norm(h_, mlp_norm_, eps_);
    gate_up_ = {linear(h_normed_, w_gate_), linear(h_normed_, w_up_)};
    gated_ = swiglu(gate_up_);
    return P::round(h_ + linear(gated_, w_down_));
  }

  Matrix<P> backward(const Matrix<P>& dy) {
    const auto [dgate, dup] = swiglu_backward(linear_backward(dy, gated_, w_down_), gate_up_);
    const Matrix<P> dh_normed = P::round(linear_backward(dgate, h_normed_, w_gate_) +
                                         linear_backward(dup, h_normed_, w_up_));
    const Matrix<P> dh = P::round(dy + rms_norm_backward(dh_normed, h_, mlp_norm_, eps_));

    const Matrix<P> dattended = linear_backward(dh, attended_.output, wo_);
    const auto [dq, dk, dv] = attention_backward(dattended, qkv_, attended_, head_dim_);
    const Matrix<P> dx_normed = P::round(linear_backward(rope_.backward(dq), x_normed_, wq_) +
                                         linear_backward(rope_.backward(dk), x_normed_, wk_) +
                                         linear_backward(dv, x_normed_, wv_));
    return P::round(dh + rms_norm_backward(dx_normed, x_, attention_norm_, eps_));
  }

 private:
  double eps_;
  Index head_dim_;
  const Rope<P>& rope_;
  Weight<P>&attention_norm_, &wq_, &wk_, &wv_, &wo_, &mlp_norm_, &w_gate_, &w_up_, &w_down_;

  Matrix<P> x_, x_normed_, h_, h_normed_, gated_;
  Qkv<P> qkv_;
  Attended<P> attended_;
  GateUp<P> gate_up_;
};

// The whole model on one sequence at a time. Both passes give one matrix for each block.
template <class P>
class Llama {
 public:
  Llama(const ModelConfig& model, const NamedArrays& weights, Index seq_len)
      : model_(model), w_(weights), rope_(seq_len, model.head_dim, model.rope_theta) {
    names_.emplace_back("model.embed_tokens");
    for (Index i = 0; i < model.num_hidden_layers; ++i) {
      layers_.emplace_back(names_.emplace_back(fmt::format("model.layers.{}", i)), model, rope_,
                           w_);
    }
    names_.insert(names_.end(), {"model.norm", "lm_head", kTokenLosses});
  }

  const std::vector<std::string>& block_names() const { return names_; }
  NamedArrays weight_gradients() const { return w_.gradients(); }

  std::vector<Matrix<P>> forward(std::span<const Index> tokens, std::span<const Index> labels) {
    std::vector<Matrix<P>> y{embed(tokens, w_["model.embed_tokens"])};
    for (Layer<P>& layer : layers_) y.push_back(layer.forward(y.back()));
    y.push_back(rms_norm(y.back(), w_["model.norm"], model_.rms_norm_eps));
    y.push_back(linear(y.back(), w_["lm_head"]));
    y.push_back(cross_entropy<P>(y.back(), labels));
    return y;
  }

  // The loss is the mean over all the labels of the batch, not of this sequence.
  std::vector<Matrix<P>> backward(const std::vector<Matrix<P>>& y, std::span<const Index> tokens,
                                  std::span<const Index> labels, Index batch_labels) {
    const std::size_t norm = layers_.size() + 1;
    const std::size_t head = norm + 1;
    const std::size_t losses = head + 1;
    std::vector<Matrix<P>> dy(y.size());
    dy[losses].setConstant(std::ssize(tokens), 1, 1 / static_cast<Scalar<P>>(batch_labels));
    dy[head] = cross_entropy_backward<P>(dy[losses], y[head], labels);
    dy[norm] = linear_backward(dy[head], y[norm], w_["lm_head"]);
    dy[norm - 1] = rms_norm_backward(dy[norm], y[norm - 1], w_["model.norm"], model_.rms_norm_eps);
    for (std::size_t i = layers_.size(); i > 0; --i) dy[i - 1] = layers_[i - 1].backward(dy[i]);
    embed_backward(dy[0], tokens, model_.pad_token_id, w_["model.embed_tokens"]);
    return dy;
  }

 private:
  const ModelConfig& model_;
  WeightTable<P> w_;
  Rope<P> rope_;
  std::vector<std::string> names_;
  std::vector<Layer<P>> layers_;
};

// Stores one sequence's matrices as row `row` of each block's `field`.
template <class P>
void keep_row(const std::vector<Matrix<P>>& matrices, Index row, const Batch& batch,
              Array BlockOutput::* field, std::vector<BlockOutput>& blocks) {
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Matrix<P>& matrix = matrices[i];
    Array& array = blocks[i].*field;
    if (row == 0) {
      const Shape shape{batch.rows, batch.seq_len, matrix.cols()};
      array = Array::zeros(blocks[i].name == kTokenLosses ? shape.without_columns() : shape);
    }
    std::copy_n(matrix.data(), matrix.size(), array.values.begin() + row * matrix.size());
  }
}

enum class Passes : std::uint8_t { forward, both };

template <class P>
Evaluation evaluate(const ModelConfig& model, const NamedArrays& weights, const Batch& batch,
                    Keep keep, Passes passes) {
  Llama<P> llama(model, weights, batch.seq_len);
  Evaluation result;
  if (keep == Keep::block_outputs) {
    for (const std::string& name : llama.block_names()) result.blocks.push_back({name});
  }
  const Index label_count = batch.label_count();
  for (Index row = 0; row < batch.rows; ++row) {
    const auto tokens = std::span(batch.input_ids).subspan(row * batch.seq_len, batch.seq_len);
    const auto labels = std::span(batch.labels).subspan(row * batch.seq_len, batch.seq_len);
    const std::vector<Matrix<P>> y = llama.forward(tokens, labels);
    result.loss_sum += y.back().sum();
    keep_row<P>(y, row, batch, &BlockOutput::value, result.blocks);
    if (passes == Passes::forward) continue;
    const std::vector<Matrix<P>> dy = llama.backward(y, tokens, labels, label_count);
    keep_row<P>(dy, row, batch, &BlockOutput::gradient, result.blocks);
  }
  if (passes == Passes::both) result.gradients = llama.weight_gradients();
  return result;
}

}  // namespace

Evaluation forward(const ModelConfig& model, const NamedArrays& weights, const Batch& batch,
                   Dtype dtype, Keep keep) {
  return with_precision(dtype, [&]<class P>(P /*precision*/) {
    return evaluate<P>(model, weights, batch, keep, Passes::forward);
  });
}

Evaluation gradients(const ModelConfig& model, const NamedArrays& weights, const Batch& batch,
                     Dtype dtype, Keep keep) {
  return with_precision(dtype, [&]<class P>(P /*precision*/) {
    return evaluate<P>(model, weights, batch, keep, Passes::both);
  });
}

}  // namespace parity::reference
