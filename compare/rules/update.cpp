#include "compare/rules/update.h"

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
constexpr double kPowerLimit = 8;

// Fused and capturable kernels compute βᵗ in the master dtype, and 1 − βᵗ magnifies its error.
double relative_power_slack(double beta, int step, Dtype master) {
  const double power = std::pow(beta, step);
  return kPowerLimit * unit_roundoff(master) * power / (1 - power);
}

// A decay rate and its bias correction, with how far each moves if the rate is held in fp32.
struct Beta {
  Beta(double rate, const AdamWStep& spec) : value(rate), bias(1 - std::pow(rate, spec.step)) {
    const double held = round_to(spec.master, rate);
    slack = std::abs(held - rate);
    relative_bias_slack = std::abs(1 - std::pow(held, spec.step) - bias) / bias;
    if (spec.rounds_powers)
      relative_bias_slack += relative_power_slack(rate, spec.step, spec.master);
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
  double share = 0;

  template <class Real>
  void see(Index i, double actual, Real right, Real limit) {
    const auto error = static_cast<double>(std::abs(actual - right));
    const Measurement m{Rule::optimizer, error, static_cast<double>(limit)};
    if (m.error < share * m.limit) return;  // as nearly all do, so they are spared a division
    if (!(m.error / m.limit <= share) && !std::isnan(measurement.error))
      *this = {i, static_cast<double>(right), m, m.error / m.limit};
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
void redo_update(const AdamWStep& spec, const Transition& run, Judgement& judgement) {
  const auto& [gradient, before, after] = run;
  const Real u = unit_roundoff(spec.master);
  const Real underflow = spec.master == Dtype::fp64 ? std::numeric_limits<double>::min()
                                                    : std::numeric_limits<float>::min();
  const Real largest = spec.master == Dtype::fp64 ? std::numeric_limits<double>::max()
                                                  : std::numeric_limits<float>::max();
  const Real clip = spec.clip_factor();
  const Real decay = 1 - Real{spec.lr} * spec.weight_decay;
  const Beta beta1(spec.beta1, spec);
  const Beta beta2(spec.beta2, spec);

  WorstElement worst_m;
  WorstElement worst_v;
  WorstElement worst_w;
  for (Index i = 0; i < std::ssize(gradient.values); ++i) {
    const Real g = clip * gradient.values[i];
    const Real m_old = before[kFirstMoment].array.values[i];
    const Real v_old = before[kSecondMoment].array.values[i];
    const Real w_old = before[kWeightSlot].array.values[i];

    const Real m = beta1.value * m_old + (1 - Real{beta1.value}) * g;
    const Real v = beta2.value * v_old + (1 - Real{beta2.value}) * g * g;
    const Real rate = spec.lr / (beta1.bias * (std::sqrt(v / beta2.bias) + spec.eps));
    const Real w = decay * w_old - rate * m;
    if (!std::isfinite(w) || !(std::abs(v) <= largest)) {
      return judgement.doubt(fmt::format("at step {}, the update of {} is not finite",
                                         after[kWeightSlot].key.step, after[kWeightSlot].key.name));
    }

    // m may cancel, so its error is measured against the size of its terms.
    const Real m_terms = beta1.value * std::abs(m_old) + (1 - beta1.value) * std::abs(g);
    const Real m_slack = beta1.slack * (std::abs(m_old) + std::abs(g)) + underflow;
    const Real v_slack = beta2.slack * (v_old + g * g);
    const Real rate_slack =
        beta1.relative_bias_slack + (beta2.relative_bias_slack + v_slack / (v + underflow)) / 2;
    worst_m.see(i, after[kFirstMoment].array.values[i], m, kMomentLimit * u * m_terms + m_slack);
    worst_v.see(i, after[kSecondMoment].array.values[i], v,
                kMomentLimit * u * v + v_slack + underflow);
    worst_w.see(i, after[kWeightSlot].array.values[i], w,
                kWeightLimit * u * std::max(std::abs(w_old), std::abs(w)) + underflow +
                    rate * (kChangeLimit * u * m_terms + m_slack + std::abs(m) * rate_slack));
  }
  worst_m.judge(after[kFirstMoment], judgement);
  worst_v.judge(after[kSecondMoment], judgement);
  worst_w.judge(after[kWeightSlot], judgement);
}

// How far two runs' gradients are apart, each element taken to a power.
double relative_error_of_powers(Array c, Array r, int power) {
  for (Array* x : {&c, &r}) {
    for (double& value : x->values) value = power == 1 ? value : value * value;
  }
  return relative_error(c.values, r.values);
}

// A moment inherits what the two runs' old moments and gradients differ by.
void judge_moments(const RecordedUpdate& update, const Transition& run, Judgement& judgement) {
  const Transition& baseline = update.baseline;
  for (std::size_t slot = 1; slot <= update.moments.size(); ++slot) {
    Target target = update.moments[slot - 1];
    const int power = kSlots.at(slot).power;
    const std::vector<double>& old = baseline.before[slot].array.values;
    const double size = norm(target.exact.values);
    if (target.scatter && size > 0) {
      const double of_gradient = relative_error_of_powers(run.gradient, baseline.gradient, power);
      target.slack = (target.slack + 2 * of_gradient) * (1 + norm(old) / size) +
                     distance(run.before[slot].array.values, old) / size;
      target.scatter = 0;
    }
    target.slack += power * update.clip_slack;
    if (std::isfinite(target.slack)) judge_tensor(run.after[slot], target, judgement);
  }
}

double apart(const Array& a, const Array& b, Index i) {
  const auto [x, y] = std::pair(a.values[i], b.values[i]);
  return x == y ? 0 : std::abs(x - y) / std::max(std::abs(x), std::abs(y));
}

// A weight must move as the baseline's did, as closely as the state of its element agrees.
void judge_change(const RecordedUpdate& update, const Transition& run, Judgement& judgement) {
  const Transition& baseline = update.baseline;
  const Assembled& result = run.after[kWeightSlot];
  const std::vector<double>& own_start = run.before[kWeightSlot].array.values;
  const std::vector<double>& start = baseline.before[kWeightSlot].array.values;
  const std::vector<double>& end = baseline.after[kWeightSlot].array.values;
  double largest_change = 0;
  double largest_weight = std::numeric_limits<float>::min();
  for (std::size_t i = 0; i < end.size(); ++i) {
    largest_change = std::max(largest_change, std::abs(end[i] - start[i]));
    largest_weight = std::max(largest_weight, std::abs(start[i]));
  }
  const double most_decay = std::min(1.0, 2 * largest_change / largest_weight);

  const double u = unit_roundoff(update.master);
  const double of_rate =
      2 * kChangeLimit * u +
      relative_power_slack(update.beta2, result.key.step, std::min(update.master, Dtype::fp32)) / 2;
  WorstElement worst;
  for (Index i = 0; i < std::ssize(end); ++i) {
    double state = update.starts_alike ? 0 : apart(run.gradient, baseline.gradient, i);
    for (std::size_t slot = 1; slot < run.after.size(); ++slot)
      state += apart(run.after[slot].array, baseline.after[slot].array, i);
    if (!std::isfinite(end[i] + state)) continue;  // the moments' rule has spoken
    const double offset = own_start[i] - start[i];
    // Both runs round.
    worst.see(i, result.array.values[i], end[i] + offset,
              2 * kWeightLimit * u * (std::abs(end[i]) + std::abs(offset)) +
                  std::numeric_limits<float>::min() + most_decay * std::abs(offset) +
                  largest_change * (of_rate + 4 * state));
  }
  worst.judge(result, judgement, "the baseline's update");
}

}  // namespace

double AdamWStep::clip_factor() const { return std::min(clip_norm / (reported_norm + 1e-6), 1.0); }

void judge_update(const AdamWStep& update, const Transition& run, Judgement& judgement) {
  const auto redo = update.master == Dtype::fp64 ? redo_update<long double> : redo_update<double>;
  redo(update, run, judgement);
}

void judge_update(const RecordedUpdate& update, const Transition& run, Judgement& judgement) {
  judge_moments(update, run, judgement);
  judge_change(update, run, judgement);
}

void judge_update(const BiasUpdate& update, const Assembled& bias, Judgement& judgement) {
  WorstElement worst;
  for (Index e = 0; e < std::ssize(bias.array.values); ++e) {
    const double right = update.expected.values[e];
    worst.see(e, bias.array.values[e], right,
              kWeightLimit * unit_roundoff(update.master) * (std::abs(right) + update.rate));
  }
  worst.judge(bias, judgement, "balancing the run's own choices");
}

}  // namespace parity
