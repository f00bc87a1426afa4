#include "compare/rules/gradients.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace parity {
namespace {

constexpr double kLeastScaleLimit = 0.005;
constexpr double kScaleLimitPerNoise = 0.2;
constexpr double kScaleNoisesInDoubt = 2.5;
constexpr double kPooledScaleLimit = 4;
constexpr std::size_t kGradientsToTrustScale = 8;
constexpr double kBf16ShareLimit = 0.99;
constexpr Index kFewestValuesForShare = 32;
constexpr double kOwnNormLimit = 1e-3;  // a naive fp32 sum of squares errs by half of this

}  // namespace

void GradientRules::add(const Assembled& c, const Target& target) {
  const double factor = scale_of(c.array, target.exact);
  // judge_tensor() has already spoken of a gradient that is not finite, or only round-off.
  if (!std::isfinite(factor) || !(target.noise < 1)) return;
  factors_.push_back(factor);
  noises_.push_back(target.noise);
  biases_.push_back(target.bias);
  pooled_ = target.pooled;
  slack_ = target.slack;
  source_ = target.source;
  judge_bf16_share(c, target);
}

// A lone bf16 term fits bf16 by right, and most rows of a lookup table's gradient are one term.
void GradientRules::judge_bf16_share(const Assembled& c, const Target& target) {
  if (target.precision == Precision::bf16 && terms_ < 2) return;
  if (target.spec.role == Role::lookup) return;
  const auto fits = [](double x) { return static_cast<float>(Bf16(static_cast<float>(x))) == x; };
  Index non_zero = 0;
  Index exact = 0;
  for (std::size_t i = 0; i < c.array.values.size(); ++i) {
    const double value = c.array.values[i];
    if (value == 0 || fits(target.exact.values[i])) continue;
    ++non_zero;
    exact += fits(value) ? 1 : 0;
  }
  if (non_zero < kFewestValuesForShare) return;
  const Measurement m{Rule::bf16_share, static_cast<double>(exact) / static_cast<double>(non_zero),
                      kBf16ShareLimit};
  judgement_.measure(subject_of(Check::dtype, c.key), m, [&]() -> Explanation {
    Explanation explanation{
        fmt::format("{} was rounded to bf16: {} of its {} non-zero values fit bf16 exactly",
                    describe(c.key), exact, non_zero)};
    if (exact == non_zero) explanation.patterns = {"every value fits bf16"};
    return explanation;
  });
}

void GradientRules::judge_scale() {
  if (factors_.empty()) return;
  const double factor = median(factors_);
  // Rounding the weights scales all gradients, and does so alike in every run that rounds them.
  const double bias = median(biases_);
  const double nearest = std::clamp(factor, 1 + std::min(bias, 0.0), 1 + std::max(bias, 0.0));
  const Measurement m{Rule::scale, std::abs(factor - nearest),
                      std::max(kLeastScaleLimit, kScaleLimitPerNoise * median(noises_)) + slack_};
  // In a very small model, errors do not average out and round-off itself changes the scale.
  const double scale_noise = norm(biases_) / std::sqrt(static_cast<double>(biases_.size()));
  // A few gradients can all err one way, by as much as each errs at all.
  const double by_chance = std::max(kScaleNoisesInDoubt * scale_noise,
                                    factors_.size() < kGradientsToTrustScale ? median(noises_) : 0);
  if (m.error > m.limit) {
    const std::string reason = fmt::format(
        "at step {}, gradients are {:.4f} times {}'s, which round-off can do in so small a "
        "workload",
        step_, factor, source_);
    if (pooled_ && std::abs(factor - 1) <= kPooledScaleLimit * pooled_->median_bias)
      return judgement_.too_noisy_for_scale(step_, reason);
    if (std::abs(factor - 1) <= by_chance) return judgement_.doubt(reason);
  }
  judgement_.measure({Check::gradient, step_}, m, [&]() -> Explanation {
    return {
        .message = fmt::format("the median weight gradient is {:.4f} times {}'s", factor, source_),
        .factor = factor};
  });
}

void judge_own_norm(int step, double logged, double own, Precision precision, double slack,
                    Judgement& judgement) {
  if (!std::isfinite(own))
    return judgement.doubt(fmt::format("at step {}, the gradients are not finite", step));
  const Measurement m{Rule::own_norm, relative_error(logged, own),
                      (precision == Precision::fp64 ? kFp64Limit : kOwnNormLimit) + slack};
  judgement.measure({Check::grad_norm, step}, m, [&]() -> Explanation {
    return {fmt::format("grad_norm is {:.9g}, but the run's own gradients have the norm {:.9g}",
                        logged, own)};
  });
}

void judge_norm(const TensorKey& key, double own, const NormTarget& target, Judgement& judgement) {
  const bool is_lost = own == 0 && target.norm > 0 && std::isinf(target.limit);
  if (is_lost && !target.is_large) {
    return judgement.doubt(
        fmt::format("at step {}, {} is zero, and the baseline's is not", key.step, describe(key)));
  }
  const Measurement m{Rule::norm, relative_error(own, target.norm), is_lost ? 0 : target.limit};
  judgement.measure(subject_of(Check::gradient, key), m, [&]() -> Explanation {
    return {fmt::format("{} has the norm {:.6g}, but the baseline's has {:.6g}", describe(key), own,
                        target.norm)};
  });
}

}  // namespace parity
