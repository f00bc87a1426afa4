#include "compare/gradient_rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

namespace parity {
namespace {

constexpr double kLeastScaleLimit = 0.005;
constexpr double kScaleLimitPerNoise = 0.2;
constexpr double kScaleNoisesInDoubt = 2.5;
constexpr std::size_t kGradientsToTrustScale = 8;
constexpr double kBf16ShareLimit = 0.99;
constexpr Index kFewestValuesForShare = 32;
constexpr double kOwnNormLimit = 1e-3;  // a naive fp32 sum of squares errs by half of this

double dot(const Array& a, const Array& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

}  // namespace

void GradientRules::add(const Assembled& c, const Target& target) {
  squares_ += dot(c.array, c.array);
  const double factor = scale_of(c.array, target.exact);
  // judge_tensor() has already spoken of a gradient that is not finite, or only round-off.
  if (!std::isfinite(factor) || !(target.noise < 1)) return;
  factors_.push_back(factor);
  noises_.push_back(target.noise);
  scale_noise_squares_ += target.scale_noise * target.scale_noise;
  judge_bf16_share(c, target);
}

// A lone bf16 term fits bf16 by right, and most rows of a lookup table's gradient are one term.
void GradientRules::judge_bf16_share(const Assembled& c, const Target& target) {
  if (target.working == Dtype::bf16 && terms_ < 2) return;
  if (target.is_lookup) return;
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
  const Measurement m{Rule::scale, std::abs(factor - 1),
                      std::max(kLeastScaleLimit, kScaleLimitPerNoise * median(noises_))};
  // In a very small model, errors do not average out and round-off itself changes the scale.
  const double scale_noise = std::sqrt(scale_noise_squares_ / static_cast<double>(factors_.size()));
  // A few gradients can all err one way, by as much as each errs at all.
  const double by_chance = std::max(kScaleNoisesInDoubt * scale_noise,
                                    factors_.size() < kGradientsToTrustScale ? median(noises_) : 0);
  if (m.error > m.limit && m.error <= by_chance) {
    return judgement_.doubt(
        fmt::format("at step {}, gradients are {:.4f} times the reference's, which round-off can "
                    "do in so small "
                    "a workload",
                    step_, factor));
  }
  judgement_.measure({Check::gradient, step_}, m, [&]() -> Explanation {
    return {.message =
                fmt::format("the median weight gradient is {:.4f} times the reference's", factor),
            .factor = factor};
  });
}

void GradientRules::judge_norm(double reported, Dtype working) {
  const double own = std::sqrt(squares_);
  if (!std::isfinite(own)) {
    return judgement_.doubt(fmt::format("at step {}, the gradients are not finite", step_));
  }
  const Measurement m{Rule::own_norm, relative_error({&reported, 1}, {&own, 1}),
                      working == Dtype::fp64 ? kFp64Limit : kOwnNormLimit};
  judgement_.measure({Check::grad_norm, step_}, m, [&]() -> Explanation {
    return {fmt::format("grad_norm is {:.9g}, but the run's own gradients have the norm {:.9g}",
                        reported, own)};
  });
}

}  // namespace parity
