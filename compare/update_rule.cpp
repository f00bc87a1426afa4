#include "compare/update_rule.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/core.h>

namespace parity {
namespace {

// In units of the master dtype's round-off.
constexpr double kMomentLimit = 16;
constexpr double kWeightLimit = 4;
constexpr double kChangeLimit = 64;

// A decay rate and its bias correction, with how far each moves if the rate is held in fp32.
struct Beta {
  Beta(double rate, const UpdateSpec& spec) : value(rate), bias(1 - std::pow(rate, spec.step)) {
    const double held = round_to(spec.master, rate);
    slack = std::abs(held - rate);
    relative_bias_slack = std::abs(1 - std::pow(held, spec.step) - bias) / bias;
  }

  double value;
  double bias;
  double slack = 0;
  double relative_bias_slack = 0;
};

// The element of one tensor whose error uses most of its limit.
struct WorstElement {
  Index index = 0;
  double expected = 0;
  Measurement measurement{Rule::optimizer, 0, 1};

  template <class Real>
  void see(Index i, double actual, Real right, Real limit) {
    const auto error = static_cast<double>(std::abs(actual - right));
    const Measurement m{Rule::optimizer, error, static_cast<double>(limit)};
    if (!(m.error / m.limit <= measurement.error / measurement.limit) &&
        !std::isnan(measurement.error)) {
      *this = {i, static_cast<double>(right), m};
    }
  }

  bool judge(const Assembled& c, Judgement& judgement,
             std::string_view source = "AdamW on the run's own gradient") const {
    return judgement.measure(subject_of(Check::update, c.key), measurement, [&]() -> Explanation {
      return {fmt::format("element {} of {} is {:.9g}, but {} gives {:.9g}",
                          to_string(position_of(index, c.array.shape)), describe(c.key),
                          c.array.values[index], source, expected),
              c.ranks_holding([&](Index i) { return i == index; })};
    });
  }
};

// Real is wider than the master dtype, so that the check adds no round-off of its own.
template <class Real>
void redo_update(const UpdateSpec& spec, const Array& gradient, const OptimizerState& before,
                 const OptimizerState& after, Judgement& judgement) {
  const Real u = unit_roundoff(spec.master);
  const Real underflow = spec.master == Dtype::fp64 ? std::numeric_limits<double>::min()
                                                    : std::numeric_limits<float>::min();
  const Real clip = spec.clip_factor();
  const Real decay = 1 - Real{spec.lr} * spec.weight_decay;
  const Beta beta1(spec.beta1, spec);
  const Beta beta2(spec.beta2, spec);

  WorstElement worst_m;
  WorstElement worst_v;
  WorstElement worst_w;
  for (Index i = 0; i < std::ssize(gradient.values); ++i) {
    const Real g = clip * gradient.values[i];
    const Real m_old = before.exp_avg.array.values[i];
    const Real v_old = before.exp_avg_sq.array.values[i];
    const Real w_old = before.weight.array.values[i];

    const Real m = beta1.value * m_old + (1 - Real{beta1.value}) * g;
    const Real v = beta2.value * v_old + (1 - Real{beta2.value}) * g * g;
    const Real rate = spec.lr / (beta1.bias * (std::sqrt(v / beta2.bias) + spec.eps));
    const Real w = decay * w_old - rate * m;
    if (!std::isfinite(w) || !std::isfinite(round_to(spec.master, static_cast<double>(v)))) {
      return judgement.doubt(fmt::format("at step {}, the update of {} is not finite", spec.step,
                                         after.weight.key.name));
    }

    // m may cancel, so its error is measured against the size of its terms.
    const Real m_terms = beta1.value * std::abs(m_old) + (1 - beta1.value) * std::abs(g);
    const Real m_slack = beta1.slack * (std::abs(m_old) + std::abs(g)) + underflow;
    const Real v_slack = beta2.slack * (v_old + g * g);
    const Real rate_slack =
        beta1.relative_bias_slack + (beta2.relative_bias_slack + v_slack / (v + underflow)) / 2;
    worst_m.see(i, after.exp_avg.array.values[i], m, kMomentLimit * u * m_terms + m_slack);
    worst_v.see(i, after.exp_avg_sq.array.values[i], v, kMomentLimit * u * v + v_slack + underflow);
    worst_w.see(i, after.weight.array.values[i], w,
                kWeightLimit * u * std::max(std::abs(w_old), std::abs(w)) + underflow +
                    rate * (kChangeLimit * u * m_terms + m_slack + std::abs(m) * rate_slack));
  }
  worst_m.judge(after.exp_avg, judgement);
  worst_v.judge(after.exp_avg_sq, judgement);
  worst_w.judge(after.weight, judgement);
}

}  // namespace

double UpdateSpec::clip_factor() const { return std::min(clip_norm / (reported_norm + 1e-6), 1.0); }

void judge_update(const UpdateSpec& spec, const Array& gradient, const OptimizerState& before,
                  const OptimizerState& after, Judgement& judgement) {
  const auto redo = spec.master == Dtype::fp64 ? redo_update<long double> : redo_update<double>;
  redo(spec, gradient, before, after, judgement);
}

void judge_like_update(Dtype master, const Array& start, const OptimizerState& baseline,
                       const OptimizerState& after, Judgement& judgement) {
  const std::vector<double>& right = baseline.weight.array.values;
  double largest_change = 0;
  for (std::size_t i = 0; i < right.size(); ++i)
    largest_change = std::max(largest_change, std::abs(right[i] - start.values[i]));

  const double u = unit_roundoff(master);
  WorstElement worst;
  for (Index i = 0; i < std::ssize(right); ++i) {
    const auto apart = [&](Assembled OptimizerState::* moment) {
      const double a = (baseline.*moment).array.values[i];
      const double b = (after.*moment).array.values[i];
      return a == b ? 0 : std::abs(a - b) / std::max(std::abs(a), std::abs(b));
    };
    const double moments = apart(&OptimizerState::exp_avg) + apart(&OptimizerState::exp_avg_sq);
    if (!std::isfinite(right[i] + moments)) continue;  // judge_tensor() has spoken of the moments
    // Both runs round.
    worst.see(i, after.weight.array.values[i], right[i],
              2 * kWeightLimit * u * std::abs(right[i]) + std::numeric_limits<float>::min() +
                  largest_change * (2 * kChangeLimit * u + 4 * moments));
  }
  worst.judge(after.weight, judgement, "the baseline's update");
}

}  // namespace parity
