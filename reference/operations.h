#pragma once

#include <cmath>
#include <numbers>
#include <optional>
#include <span>

#include "reference/product.h"
#include "reference/row.h"

// The operations of the models on one sequence of S tokens, each beside its backward pass.
// `dx` is the gradient of the loss with respect to `x`.
namespace parity::reference {

// A weight in the working dtype, and its gradient summed so far in the master dtype.
template <class P>
struct Weight {
  Eigen::Map<const Matrix<P>> value;
  Matrix<P> gradient;
  ThreadPool* pool = nullptr;  // for its products
};

template <class P>
Matrix<P> embed(std::span<const Index> tokens, const Weight<P>& table) {
  Matrix<P> y = Matrix<P>::Zero(std::ssize(tokens), table.value.cols());
  for (Index t = 0; t < y.rows(); ++t) {
    if (tokens[t] != kNoToken) y.row(t) = table.value.row(tokens[t]);
  }
  return y;
}

template <class P>
void embed_backward(const Matrix<P>& dy, std::span<const Index> tokens,
                    std::optional<Index> pad_token, Weight<P>& table) {
  for (Index t = 0; t < dy.rows(); ++t) {
    if (tokens[t] != pad_token && tokens[t] != kNoToken) table.gradient.row(tokens[t]) += dy.row(t);
  }
}

// y = x Wᵀ, left in the master dtype
template <class P>
Matrix<P> wide_linear(const Matrix<P>& x, const Weight<P>& w) {
  return product(P::factor(x), P::factor(w.value).transpose(), w.pool);
}

template <class P>
Matrix<P> linear(const Matrix<P>& x, const Weight<P>& w) {
  return P::round(wide_linear(x, w));
}

template <class P>
Matrix<P> linear_backward(const Matrix<P>& dy, const Matrix<P>& x, Weight<P>& w) {
  add_product(w.gradient, P::factor(dy).transpose(), P::factor(x), w.pool);
  return P::round(product(P::factor(dy), P::factor(w.value), w.pool));
}

template <class P>
Matrix<P> add_bias(const Matrix<P>& x, const Weight<P>& b) {
  return P::round(x.rowwise() + b.value.row(0));
}

template <class P>
void add_bias_backward(const Matrix<P>& dy, Weight<P>& b) {
  b.gradient += dy.colwise().sum();
}

template <class P>
Vector<P> inverse_rms(const Matrix<P>& x, double eps) {
  const Vector<P> mean_square = x.rowwise().squaredNorm() / static_cast<Scalar<P>>(x.cols());
  return (mean_square.array() + static_cast<Scalar<P>>(eps)).sqrt().inverse();
}

// y = w ∘ x / √(mean x² + ε)
template <class P>
Matrix<P> rms_norm(const Matrix<P>& x, const Weight<P>& w, double eps) {
  return P::round(inverse_rms<P>(x, eps).asDiagonal() * x * w.value.row(0).asDiagonal());
}

template <class P>
Matrix<P> rms_norm_backward(const Matrix<P>& dy, const Matrix<P>& x, Weight<P>& w, double eps) {
  const Vector<P> scale = inverse_rms<P>(x, eps);
  const Matrix<P> unit = scale.asDiagonal() * x;
  const Matrix<P> dunit = dy * w.value.row(0).asDiagonal();
  const Vector<P> along_unit = dunit.cwiseProduct(unit).rowwise().mean();
  w.gradient += dy.cwiseProduct(unit).colwise().sum();
  return P::round(scale.asDiagonal() * (dunit - along_unit.asDiagonal() * unit));
}

// A wave that turns often within the original context stays, and one that turns seldom is slowed.
inline double scaled(double frequency, const RopeScaling& by) {
  const double turns =
      static_cast<double>(by.original_max_position_embeddings) * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp(
      (turns - by.low_freq_factor) / (by.high_freq_factor - by.low_freq_factor), 0.0, 1.0);
  return frequency * (kept + (1 - kept) / by.factor);
}

// RoPE turns the pair (xᵢ, xᵢ₊d/₂) of each head at position t by the angle t·θ^(−2i/d).
template <class P>
class Rope {
 public:
  Rope(Index positions, Index head_dim, double theta,
       const std::optional<RopeScaling>& scaling = {})
      : cos_(positions, head_dim / 2), sin_(positions, head_dim / 2) {
    for (Index i = 0; i < head_dim / 2; ++i) {
      double frequency =
          std::pow(theta, -static_cast<double>(2 * i) / static_cast<double>(head_dim));
      if (scaling) frequency = scaled(frequency, *scaling);
      for (Index t = 0; t < positions; ++t) {
        cos_(t, i) = static_cast<Scalar<P>>(std::cos(static_cast<double>(t) * frequency));
        sin_(t, i) = static_cast<Scalar<P>>(std::sin(static_cast<double>(t) * frequency));
      }
    }
  }

  Matrix<P> forward(const Matrix<P>& x) const { return turn(x, cos_, sin_); }
  Matrix<P> backward(const Matrix<P>& dy) const { return turn(dy, cos_, -sin_); }

 private:
  static Matrix<P> turn(const Matrix<P>& x, const Matrix<P>& cos, const Matrix<P>& sin) {
    const Index half = cos.cols();
    Matrix<P> y(x.rows(), x.cols());
    for (Index t = 0; t < x.rows(); ++t) {
      for (Index i = 0; i < half; ++i) {
        const Scalar<P> c = cos(t, i);
        const Scalar<P> s = sin(t, i);
        for (Index low = i, high = i + half; high < x.cols(); low += 2 * half, high += 2 * half) {
          y(t, low) = x(t, low) * c - x(t, high) * s;
          y(t, high) = x(t, high) * c + x(t, low) * s;
        }
      }
    }
    return P::round(std::move(y));
  }

  Matrix<P> cos_;
  Matrix<P> sin_;
};

template <class P>
Matrix<P> sigmoid(const Matrix<P>& x) {
  return (1 + (-x.array()).exp()).inverse();
}

template <class P>
struct GateUp {
  Matrix<P> gate, up;
};

// y = silu(gate) ∘ up, where silu(g) = g σ(g)
template <class P>
class SwiGlu {
 public:
  SwiGlu() = default;
  explicit SwiGlu(GateUp<P> input)
      : x_(std::move(input)), s_(sigmoid<P>(x_.gate)), silu_(P::round(x_.gate.cwiseProduct(s_))) {}

  Matrix<P> forward() const { return P::round(silu_.cwiseProduct(x_.up)); }
  GateUp<P> backward(const Matrix<P>& dy) const {
    const Matrix<P> dsilu = P::round(dy.cwiseProduct(x_.up));
    return {P::round(dsilu.array() * s_.array() * (1 + x_.gate.array() * (1 - s_.array()))),
            P::round(dy.cwiseProduct(silu_))};
  }

 private:
  GateUp<P> x_;
  Matrix<P> s_, silu_;
};

// GELU in its tanh form: x · ½ (1 + tanh(√(2/π) (x + 0.044715 x³)))
template <class P>
struct Gelu {
  explicit Gelu(const Matrix<P>& input)
      : x(input), t((kRoot * (x.array() + kCubic * x.array().cube())).tanh()) {}

  Matrix<P> forward() const { return P::round(x.array() * (1 + t.array()) / 2); }
  Matrix<P> backward(const Matrix<P>& dy) const {
    const auto dt = (1 - t.array().square()) * kRoot * (1 + 3 * kCubic * x.array().square());
    return P::round(dy.array() * (1 + t.array() + x.array() * dt) / 2);
  }

  static constexpr Scalar<P> kRoot = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr Scalar<P> kCubic = 0.044715;
  Matrix<P> x, t;
};

template <class P>
Matrix<P> log_softmax(const Matrix<P>& logits) {
  const Matrix<P> shifted = logits.colwise() - logits.rowwise().maxCoeff();
  const Vector<P> log_sum = shifted.array().exp().rowwise().sum().log();
  return shifted.colwise() - log_sum;
}

// −Σ softmax(teacher) ∘ log softmax(logits) for each token, [S, 1]
template <class P>
Matrix<P> soft_cross_entropy(const Matrix<P>& logits, const Matrix<P>& teacher) {
  return -(log_softmax<P>(teacher).array().exp() * log_softmax<P>(logits).array()).rowwise().sum();
}

template <class P>
Matrix<P> soft_cross_entropy_backward(const Matrix<P>& dlosses, const Matrix<P>& logits,
                                      const Matrix<P>& teacher) {
  const Matrix<P> excess =
      log_softmax<P>(logits).array().exp() - log_softmax<P>(teacher).array().exp();
  return P::round(dlosses.col(0).asDiagonal() * excess);
}

// −log softmax(logits)[label] for each token, [S, 1]; zero where the label is ignored.
template <class P>
Matrix<P> cross_entropy(const Matrix<P>& logits, std::span<const Index> labels) {
  Matrix<P> losses = Matrix<P>::Zero(logits.rows(), 1);
  for (Index t = 0; t < logits.rows(); ++t) {
    if (labels[t] == kIgnoredLabel) continue;
    const Scalar<P> largest = logits.row(t).maxCoeff();
    const Scalar<P> sum = (logits.row(t).array() - largest).exp().sum();
    losses(t, 0) = std::log(sum) - (logits(t, labels[t]) - largest);
  }
  return losses;
}

template <class P>
Matrix<P> cross_entropy_backward(const Matrix<P>& dlosses, const Matrix<P>& logits,
                                 std::span<const Index> labels) {
  Matrix<P> dlogits = Matrix<P>::Zero(logits.rows(), logits.cols());
  for (Index t = 0; t < logits.rows(); ++t) {
    if (labels[t] == kIgnoredLabel) continue;
    auto row = dlogits.row(t);
    row = (logits.row(t).array() - logits.row(t).maxCoeff()).exp();
    row /= row.sum();
    row(labels[t]) -= 1;
    row *= dlosses(t, 0);
  }
  return P::round(std::move(dlogits));
}

}  // namespace parity::reference
