#include "compare/tensor_rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "compare/patterns.h"

namespace parity {
namespace {

using Values = std::span<const double>;

// In units of the noise.
struct Limits {
  double tensor;
  double row;
};
constexpr Limits kFp32Limits{32, 128};
constexpr Limits kBf16Limits{4, 16};
constexpr double kFp64PerFp32 = 0x1p-29;
constexpr double kLossLimit = 16;
constexpr double kDriftLimit = 32;

// With more noise than this, a bug could hide in it.
constexpr double kMostNoise = 0.05;

// The noise of a smaller tensor may be low by chance.
constexpr double kValuesToTrustNoise = 32;

// transform_reduce may regroup its sum, which makes it several times as fast as a loop.
double dot(Values a, Values b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0); }
double norm(Values x) { return std::sqrt(dot(x, x)); }

double distance(Values a, Values b) {
  return std::sqrt(std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                                         [](double x, double y) { return (x - y) * (x - y); }));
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
  const bool of_weight = spec.key.kind == Kind::gradient || is_state(spec.key.kind);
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

void judge_rows(const Assembled& c, const Target& target, const Subject& subject,
                Judgement& judgement) {
  const Shape positions = rows_of(target.spec);
  const Index rows = positions.elements();
  const auto worst = worst_row(rows, [&](Index i) -> std::optional<Measurement> {
    const Values r = row(target.exact, i, rows);
    const double error = distance(row(c.array, i, rows), r);
    if (std::ranges::all_of(r, [](double x) { return x == 0; })) return {{Rule::zero, error, 0}};
    if (target.working == Dtype::fp64) return std::nullopt;
    const Limits& limits = target.working == Dtype::bf16 ? kBf16Limits : kFp32Limits;
    return {{Rule::row, error, limits.row * target.row_noise[i]}};
  });
  if (!worst) return;
  // A query that sees one key has terms that cancel, and exactly so only in some orders.
  const double stray = worst->second.rule == Rule::zero ? worst->second.error : 0;
  const bool of_scores = c.key.kind == Kind::gradient && (c.key.name.ends_with("q_proj.weight") ||
                                                          c.key.name.ends_with("k_proj.weight"));
  if (of_scores && stray > 0 &&
      stray <= unit_roundoff(master_dtype(target.working)) * norm(target.exact.values)) {
    return judgement.doubt(
        fmt::format("at step {}, a row of {} is zero in {}, and below round-off here", c.key.step,
                    describe(c.key), target.source));
  }
  judgement.measure(subject, worst->second, [&]() -> Explanation {
    const Measurement& m = worst->second;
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

}  // namespace

double relative_error(Values c, Values r) {
  const double error = distance(c, r);
  return error == 0 ? 0 : error / norm(r);
}

double scale_of(const Array& c, const Array& r) {
  return dot(c.values, r.values) / dot(r.values, r.values);
}

Target calibrate(TensorSpec spec, Dtype working, Array r, const Array& p) {
  double noise = relative_error(p.values, r.values);
  if (working == Dtype::fp64 && std::isfinite(norm(r.values))) noise = fp64_noise(noise, p);
  noise = std::max(noise, unit_roundoff(working) / 2);
  const Index rows = rows_of(spec).elements();
  const double typical = distance(p.values, r.values) / std::sqrt(rows);
  std::vector<double> row_noise(rows);
  for (Index i = 0; i < rows; ++i) {
    const Values exact = row(r, i, rows);
    row_noise[i] = std::max({distance(row(p, i, rows), exact), typical, noise * norm(exact)});
  }
  const double scale_noise = working == Dtype::fp64 ? 0 : std::abs(scale_of(p, r) - 1);
  return {std::move(spec), working, std::move(r), noise, std::move(row_noise), scale_noise};
}

Target assume_noise(TensorSpec spec, Dtype working, Array r, double noise) {
  Array p = r;
  for (double& value : p.values) value *= 1 + noise;
  Target target = calibrate(std::move(spec), working, std::move(r), p);
  target.scale_noise = 0;
  return target;
}

void judge_tensor(const Assembled& c, const Target& target, Judgement& judgement) {
  if (!std::isfinite(target.noise)) {
    return judgement.doubt(fmt::format("at step {}, {} is not finite in {} either", c.key.step,
                                       describe(c.key), target.source));
  }
  if (target.noise > kMostNoise && target.working != Dtype::fp64) {
    return judgement.doubt(fmt::format("at step {}, round-off alone moves {} by {:.1f}%",
                                       c.key.step, describe(c.key), 100 * target.noise));
  }
  const bool is_gradient = c.key.kind == Kind::gradient || c.key.kind == Kind::activation_gradient;
  const Subject subject = subject_of(is_state(c.key.kind) ? Check::update
                                     : is_gradient        ? Check::gradient
                                                          : Check::activation,
                                     c.key);
  const Limits& limits = target.working == Dtype::bf16 ? kBf16Limits : kFp32Limits;
  const Measurement whole{
      Rule::tensor, relative_error(c.array.values, target.exact.values),
      target.working == Dtype::fp64 ? kFp64Limit : limits.tensor * target.noise};
  const auto values = static_cast<double>(target.exact.values.size());
  if (target.working != Dtype::fp64 && whole.share() > 1 &&
      whole.share() <= kValuesToTrustNoise / values) {
    return judgement.doubt(fmt::format(
        "at step {}, {} is off by {:.2g}, and has too few values to tell that from round-off",
        c.key.step, describe(c.key), whole.error));
  }
  if (target.working == Dtype::fp64 && whole.share() > 1 &&
      whole.error <= limits.tensor * target.noise) {
    return judgement.doubt(fmt::format(
        "at step {}, {} is off by {:.2g}, but this workload magnifies round-off to {:.2g} there",
        c.key.step, describe(c.key), whole.error, target.noise));
  }
  const auto explain = [&] { return explain_difference(c, target.exact, whole, target.source); };
  if (judgement.measure(subject, whole, explain)) judge_rows(c, target, subject, judgement);
}

void judge_loss(Metric metric, int step, double loss, const LossTarget& target,
                Judgement& judgement) {
  if (!std::isfinite(target.exact) || !std::isfinite(target.token_noise)) {
    return judgement.doubt(
        fmt::format("at step {}, {} is not finite in the reference either", step, name_of(metric)));
  }
  // However many tokens average out, the loss itself is rounded.
  const double noise = std::max(target.token_noise / std::sqrt(target.tokens),
                                unit_roundoff(master_dtype(target.working)) / 2);
  const Measurement m{Rule::loss, relative_error({&loss, 1}, {&target.exact, 1}),
                      target.working == Dtype::fp64 ? kFp64Limit : kLossLimit * noise};
  judgement.measure({check_of(metric), step}, m, [&]() -> Explanation {
    return {
        .message = fmt::format("{} is {:.9g}, but the reference gets {:.9g} from the same weights",
                               name_of(metric), loss, target.exact),
        .factor = loss / target.exact};
  });
}

void judge_final_weight(const Assembled& c, const Array& r, double drift, Judgement& judgement) {
  const Measurement m{Rule::final_weights, relative_error(c.array.values, r.values),
                      std::max(kFp64Limit, kDriftLimit * drift)};
  judgement.measure(subject_of(Check::state, c.key), m,
                    [&] { return explain_difference(c, r, m, "the free-running reference"); });
}

}  // namespace parity
