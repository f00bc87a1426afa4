#include "reference/optimizer.h"

#include <algorithm>
#include <cmath>

#include "reference/precision.h"

namespace parity::reference {
namespace {

template <class S>
void adamw(const std::string& name, const Array& gradient, double clip, const TrainingConfig& hp,
           State& state) {
  const double lr = hp.lr_at(state.step);
  const S decay = static_cast<S>(1 - lr * hp.decay_of(name));
  const S m_bias = static_cast<S>(1 - std::pow(hp.beta1, state.step));
  const S v_bias = static_cast<S>(1 - std::pow(hp.beta2, state.step));
  const auto [beta1, beta2, eps] = std::tuple(hp.beta1, hp.beta2, hp.eps);
  const std::span<double> exp_avg = state.exp_avg.at(name).values;
  const std::span<double> exp_avg_sq = state.exp_avg_sq.at(name).values;
  const std::span<double> weight = state.weights.at(name).values;

  for (std::size_t i = 0; i < weight.size(); ++i) {
    const S g = S(clip) * S(gradient.values[i]);
    const S m = S(beta1) * S(exp_avg[i]) + S(1 - beta1) * g;
    const S v = S(beta2) * S(exp_avg_sq[i]) + S(1 - beta2) * (g * g);
    weight[i] = decay * S(weight[i]) - S(lr) * (m / m_bias) / (std::sqrt(v / v_bias) + S(eps));
    exp_avg[i] = m;
    exp_avg_sq[i] = v;
  }
}

}  // namespace

State initial_state(const Weights& weights) {
  State state;
  for (const auto& [name, weight] : weights) {
    state.weights[name] = widen(weight);
    state.exp_avg[name] = state.exp_avg_sq[name] = Array::zeros(weight.shape);
  }
  return state;
}

double gradient_norm(const NamedArrays& gradients, Precision precision) {
  double squares = 0;
  for (const auto& [name, gradient] : gradients) squares += as_matrix(gradient).squaredNorm();
  return round_to(master_dtype(precision), std::sqrt(squares));
}

double clip_factor(double norm, const TrainingConfig& training) {
  return std::min(training.clip_norm / (norm + 1e-6), 1.0);
}

State update(State state, const NamedArrays& gradients, const TrainingConfig& training,
             Precision precision, ThreadPool& pool) {
  const double clip = clip_factor(gradient_norm(gradients, precision), training);
  ++state.step;
  pool.for_each(std::ssize(gradients), [&](Index i) {
    const auto& named = *std::next(gradients.begin(), i);
    with_precision(precision, [&]<class P>(P /*tag*/) {
      adamw<Scalar<P>>(named.first, named.second, clip, training, state);
    });
  });
  return state;
}

}  // namespace parity::reference
