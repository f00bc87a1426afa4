#include "compare/rules/tensor.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "compare/patterns.h"
#include "core/sum_of.h"

namespace parity {
namespace {

using Values = std::span<const double>;

constexpr double kFp64PerFp32 = 0x1p-29;
constexpr double kLossLimit = 16;
constexpr double kLossBiasLimit = 4;
constexpr double kDriftLimit = 32;
constexpr double kValuesToJudgeBias = 1024;

double dot(Values a, Values b) {
  return sum_of(std::ssize(a), [&](Index i) { return a[i] * b[i]; });
}

// Where fp32 has no digit right, the true value is zero, and fp64 has only round-off as well. That
// fp32 overflows says nothing of fp64.
double fp64_noise(double of_fp32, const Array& p) {
  if (!std::isfinite(norm(p.values))) return 0;
  return of_fp32 < 0.5 ? of_fp32 * kFp64PerFp32 : 1;
}

// The positions of rows: tokens for a block's output, whatever its width, or a weight's rows.
Shape rows_of(const TensorSpec& spec) {
  const Shape& shape = spec.shape;
  const bool of_weight = is_weight_gradient(spec.key.kind) || is_state(spec.key.kind);
  return of_weight || shape.dimensions() != 2 ? shape.without_columns() : shape;
}

Values row(const Array& array, Index i, Index rows) {
  const Index length = std::ssize(array.values) / rows;
  return Values(array.values).subspan(i * length, length);
}

// The row whose error uses most of its limit. measure(i) is empty for a row that it leaves alone.
template <class Measure>
std::optional<std::pair<Index, Measurement>> worst_row(Index rows, Measure measure) {
  std::optional<std::pair<Index, Measurement>> worst;
  for (Index i = 0; i < rows; ++i) {
    const std::optional<Measurement> m = measure(i);
    if (m && (!worst || m->share() > worst->second.share())) worst = {i, *m};
  }
  return worst;
}

void doubt_few_samples(const TensorKey& key, const Measurement& m, Judgement& judgement) {
  judgement.doubt(fmt::format(
      "at step {}, {} is off by {:.2g}, and has too few values that differ to tell that from "
      "round-off",
      key.step, describe(key), m.error));
}

std::string moved_by_round_off(const TensorKey& key, double noise) {
  return fmt::format(
      "at step {}, round-off alone moves {} by {:.1f}%; use a wider dtype or model, or more "
      "varied data",
      key.step, describe(key), 100 * noise);
}

void judge_rows(const Assembled& c, const Target& target, const Subject& subject,
                Judgement& judgement) {
  // From other weights a row may be anything, except that a row which nobody looks up stays zero.
  if (target.scatter && target.spec.role != Role::lookup) return;
  const Shape positions = rows_of(target.spec);
  const Index rows = positions.elements();
  const auto worst = worst_row(rows, [&](Index i) -> std::optional<Measurement> {
    const Values r = row(target.exact, i, rows);
    const double error = distance(row(c.array, i, rows), r);
    if (std::ranges::all_of(r, [](double x) { return x == 0; })) return {{Rule::zero, error, 0}};
    if (target.precision == Precision::fp64 || target.scatter) return std::nullopt;
    return {{Rule::row, error,
             limits_of(target.precision).row * target.row_noise[i] + target.slack * norm(r)}};
  });
  if (!worst) return;
  const Measurement& m = worst->second;
  // A query that sees one key has terms that cancel, and exactly so only in some orders.
  const bool may_cancel = c.key.kind == Kind::gradient && target.spec.role == Role::scores;
  if (may_cancel && m.rule == Rule::zero && m.error > 0 &&
      m.error <= unit_roundoff(master_dtype(target.precision)) * norm(target.exact.values)) {
    return judgement.doubt(
        fmt::format("at step {}, a row of {} is zero in {}, and below round-off here", c.key.step,
                    describe(c.key), target.source));
  }
  if (may_be_chance(m, target.samples)) return doubt_few_samples(c.key, m, judgement);
  judgement.measure(subject, m, [&]() -> Explanation {
    const std::string fault =
        m.rule == Rule::zero ? fmt::format("must be exactly zero, but has the norm {:.3g}", m.error)
                             : fmt::format("is {:.3g} from {}; round-off explains up to {:.2g}",
                                           m.error, target.source, m.limit);
    const Index length = target.spec.shape.elements() / rows;
    return {fmt::format("row {} of {} {}", to_string(position_of(worst->first, positions)),
                        describe(c.key), fault),
            c.ranks_holding([&](Index i) { return i / length == worst->first; })};
  });
}

// How much of an error in a random direction may lie along r.
double share_along(double values) { return std::max(0.25, 5 / std::sqrt(values)); }

// Round-off points in a random direction, so little of it lies along r. A factor all lies there.
// Where a few tokens or features dominate, round-off has few directions, which p shows.
void judge_bias(const Assembled& c, const Target& target, const Measurement& whole,
                const Subject& subject, Judgement& judgement) {
  const auto values = static_cast<double>(target.exact.values.size());
  double limit = limits_of(target.precision).tensor * target.noise;
  if (target.scatter) {
    if (target.measured) limit = target.measured->factor;
    if (std::isinf(limit)) return;
    limit += whole.error * share_along(values);
  } else if (target.precision == Precision::fp32 && values >= kValuesToJudgeBias) {
    limit = std::max({2 * target.noise, 24 * target.alignment * target.noise,
                      16 * std::max(std::abs(target.bias), target.pooled.value_or(Pooled()).bias),
                      16 * unit_roundoff(target.precision)});
  } else {
    return;
  }
  const double factor = scale_of(c.array, target.exact);
  if (std::isnan(factor)) return;  // both are zero
  const Measurement m{Rule::bias, std::abs(factor - 1), limit + target.slack};
  if (may_be_chance(m, target.samples)) return doubt_few_samples(c.key, m, judgement);
  judgement.measure(subject, m, [&]() -> Explanation {
    return {.message = fmt::format("{} is on the whole {}; round-off explains a relative {:.2g}",
                                   describe(c.key), times(factor, target.source), m.limit),
            .factor = factor};
  });
}

Check check_of(Kind kind) {
  if (kind == Kind::buffer) return Check::buffer;
  if (is_state(kind)) return is_start(kind) ? Check::state : Check::update;
  return is_gradient(kind) ? Check::gradient : Check::activation;
}

// With wider limits than this, a gradient could be halved and pass.
bool could_hide_a_half(const Target& target, const MeasuredLimits& limits) {
  constexpr double kWidest = 0.4;
  const double along = share_along(static_cast<double>(target.exact.values.size()));
  const bool is_narrow = limits.tensor <= kWidest || limits.factor <= kWidest * (1 - along);
  return !is_narrow;
}

void judge_by_measured_limits(const Assembled& c, const Target& target,
                              const MeasuredLimits& limits, const Subject& subject,
                              Judgement& judgement) {
  const Measurement whole{Rule::tensor, relative_error(c.array.values, target.exact.values),
                          limits.tensor};
  if (subject.check == Check::gradient && whole.share() <= 1 && could_hide_a_half(target, limits)) {
    return judgement.too_noisy(
        {c.key.step, Kind::gradient, c.key.name},
        fmt::format("at step {}, round-off alone moves {} by {:.1f}%; use a wider dtype",
                    c.key.step, describe(c.key), 100 * target.noise));
  }
  if (subject.check == Check::gradient)
    judgement.not_too_noisy({c.key.step, Kind::gradient, c.key.name});
  const Index found = judgement.count();
  judgement.measure(subject, whole,
                    [&] { return explain_difference(c, target.exact, whole, target.source); });
  if (judgement.count() > found || subject.check != Check::gradient) return;
  judge_rows(c, target, subject, judgement);
  if (judgement.count() == found) judge_bias(c, target, whole, subject, judgement);
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

double norm(Values x) { return std::sqrt(dot(x, x)); }

double distance(Values a, Values b) {
  return std::sqrt(sum_of(std::ssize(a), [&](Index i) { return (a[i] - b[i]) * (a[i] - b[i]); }));
}

double relative_error(Values c, Values r) {
  const double error = distance(c, r);
  return error == 0 ? 0 : error / norm(r);
}

double relative_error(double c, double r) { return relative_error({&c, 1}, {&r, 1}); }

double scale_of(const Array& c, const Array& r) {
  return dot(c.values, r.values) / dot(r.values, r.values);
}

bool may_be_chance(const Measurement& measurement, double samples) {
  constexpr double kSamplesToTrustNoise = 32;
  return measurement.share() > 1 && measurement.share() <= kSamplesToTrustNoise / samples;
}

Target calibrate(TensorSpec spec, Precision precision, Array r, const Array& p) {
  const double error = distance(p.values, r.values);
  const double size = norm(r.values);
  double noise = error == 0 ? 0 : error / size;
  if (precision == Precision::fp64 && std::isfinite(size)) noise = fp64_noise(noise, p);
  noise = std::max(noise, unit_roundoff(precision) / 2);
  const Index rows = rows_of(spec).elements();
  const double typical = error / std::sqrt(rows);
  std::vector<double> row_noise(rows);
  for (Index i = 0; i < rows; ++i) {
    const Values exact = row(r, i, rows);
    row_noise[i] = std::max({distance(row(p, i, rows), exact), typical, noise * norm(exact)});
  }
  const double bias = precision == Precision::fp64 ? 0 : scale_of(p, r) - 1;
  return {std::move(spec), precision, std::move(r), noise, std::move(row_noise), bias};
}

Target assume_noise(TensorSpec spec, Precision precision, Array r, double noise) {
  Array p = r;
  for (double& value : p.values) value *= 1 + noise;
  Target target = calibrate(std::move(spec), precision, std::move(r), p);
  target.bias = 0;
  return target;
}

void judge_tensor(const Assembled& c, const Target& target, Judgement& judgement) {
  const bool in_fp64 = target.precision == Precision::fp64;
  if (!std::isfinite(target.noise)) {
    return judgement.doubt(fmt::format("at step {}, {} is not finite in {} either", c.key.step,
                                       describe(c.key), target.source));
  }
  const Subject subject = subject_of(check_of(c.key.kind), c.key);
  if (target.measured)
    return judge_by_measured_limits(c, target, *target.measured, subject, judgement);
  const double round_off = limits_of(target.precision).tensor * target.noise;
  const Measurement whole{
      Rule::tensor, relative_error(c.array.values, target.exact.values),
      (in_fp64 ? kFp64Limit : round_off) + target.slack + target.scatter.value_or(0)};
  if (target.noise > kMostNoise && !in_fp64) {
    const std::string reason = moved_by_round_off(c.key, target.noise);
    return whole.share() <= 1 ? judgement.too_noisy(c.key, reason) : judgement.doubt(reason);
  }
  if (target.pooled && whole.share() > 1 &&
      whole.error <= limits_of(target.precision).tensor * target.pooled->noise) {
    return judgement.doubt(moved_by_round_off(c.key, target.pooled->noise));
  }
  judgement.not_too_noisy(c.key);
  const auto values = static_cast<double>(target.exact.values.size());
  if (!in_fp64 && may_be_chance(whole, std::min(values, target.samples)))
    return doubt_few_samples(c.key, whole, judgement);
  if (in_fp64 && whole.share() > 1 && whole.error <= round_off) {
    return judgement.doubt(fmt::format(
        "at step {}, {} is off by {:.2g}, but this workload magnifies round-off to {:.2g} there",
        c.key.step, describe(c.key), whole.error, target.noise));
  }
  const auto explain = [&] { return explain_difference(c, target.exact, whole, target.source); };
  const Index found = judgement.count();
  judgement.measure(subject, whole, explain);
  if (judgement.count() == found) judge_rows(c, target, subject, judgement);
  if (judgement.count() == found) judge_bias(c, target, whole, subject, judgement);
}

void judge_loss(Metric metric, int step, double loss, const LossTarget& target,
                Judgement& judgement) {
  if (!std::isfinite(target.exact) || !std::isfinite(target.token_noise)) {
    return judgement.doubt(
        fmt::format("at step {}, {} is not finite in the reference either", step, name_of(metric)));
  }
  // However many tokens average out, the loss itself is rounded.
  const double samples = target.tokens / target.repeats;
  const double noise = std::max(target.token_noise / std::sqrt(samples),
                                unit_roundoff(master_dtype(target.precision)) / 2);
  const Measurement m{Rule::loss, relative_error(loss, target.exact),
                      target.precision == Precision::fp64
                          ? kFp64Limit
                          : std::max(kLossLimit * noise, kLossBiasLimit * target.bias)};
  if (target.repeats >= 2 && may_be_chance(m, samples)) {
    return judgement.doubt(fmt::format(
        "at step {}, {} is off by {:.2g}, and the tokens are too alike to tell that from round-off",
        step, name_of(metric), m.error));
  }
  judgement.measure({check_of(metric), step}, m, [&]() -> Explanation {
    return {
        .message = fmt::format("{} is {:.9g}, but the reference gets {:.9g} from the same weights",
                               name_of(metric), loss, target.exact),
        .factor = loss / target.exact};
  });
}

void judge_final_weight(const Assembled& c, const Target& target, Judgement& judgement) {
  const Measurement m{Rule::final_weights, relative_error(c.array.values, target.exact.values),
                      std::max(kFp64Limit, kDriftLimit * target.noise)};
  judgement.measure(subject_of(Check::state, c.key), m,
                    [&] { return explain_difference(c, target.exact, m, target.source); });
}

}  // namespace parity
