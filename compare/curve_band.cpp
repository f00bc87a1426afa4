#include "compare/curve_band.h"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "compare/paired_curves.h"
#include "compare/rules/tensor.h"

namespace parity {
namespace {

constexpr double kSigmas = 8;

// The RMS deviation around each point, from the squared deviations.
std::vector<double> pooled(const std::vector<double>& squares) {
  constexpr Index kNeighbours = 10;  // on each side
  std::vector<double> sigmas;
  for (Index i = 0; i < std::ssize(squares); ++i) {
    const auto first = squares.begin() + std::max<Index>(0, i - kNeighbours);
    const auto last = squares.begin() + std::min(std::ssize(squares), i + 1 + kNeighbours);
    sigmas.push_back(
        std::sqrt(std::accumulate(first, last, 0.0) / static_cast<double>(last - first)));
  }
  return sigmas;
}

// Where the gradient norm spikes, one step magnifies round-off tenfold. Pooling would dilute that.
double limit_from(double pooled_sigma, double own_square) {
  const double own = std::sqrt(own_square);
  return kSigmas * (own > 2 * pooled_sigma ? own : pooled_sigma);
}

Curve jittered_limits(Metric metric, const Curve& exact, std::span<const Curves> jittered,
                      Precision precision) {
  std::vector<double> variances;
  for (const auto& [step, value] : exact) {
    double squares = 0;
    for (const Curves& run : jittered)
      squares += std::pow(relative_error(run[metric].at(step), value), 2);
    if (!std::isfinite(squares)) break;
    variances.push_back(squares / static_cast<double>(jittered.size()));
  }

  const double least =
      precision == Precision::fp64 ? kFp64Limit : kSigmas * 2 * unit_roundoff(Dtype::fp32);
  const std::vector<double> sigmas = pooled(variances);
  Curve limits;
  bool too_wide = false;
  auto point = exact.begin();
  for (std::size_t i = 0; i < sigmas.size(); ++i, ++point) {
    too_wide = too_wide || kSigmas * sigmas[i] > widest_limit(metric);
    limits[point->first] =
        too_wide ? HUGE_VAL : std::max(limit_from(sigmas[i], variances[i]), least);
  }
  return limits;
}

double assumed_limit(Metric metric, Precision precision) {
  return metric == Metric::grad_norm ? limits_of(precision).grad_norm : limits_of(precision).loss;
}

// 8 times the running maximum of the RMS deviation around each step, until that is too wide.
Curve measured_limits(Metric metric, const Pairs& noise) {
  std::vector<double> squares;
  for (const auto& [step, pair] : noise) squares.push_back(std::pow(pair.deviation(), 2));
  const std::vector<double> sigmas = pooled(squares);
  Curve limits;
  double widest = 0;
  auto point = noise.begin();
  for (std::size_t i = 0; i < sigmas.size() && kSigmas * sigmas[i] <= widest_limit(metric); ++i) {
    widest = std::max(widest, kSigmas * sigmas[i]);
    limits[(point++)->first] = std::max(widest, limit_from(sigmas[i], squares[i]));
  }
  return limits;
}

// Two runs start from the same weights, and round-off parts them by degrees.
double most_round_off(Metric metric, int step, Precision precision) {
  return assumed_limit(metric, precision) * std::pow(std::max(1, step), 2);
}

// A bug starts larger than round-off, or jumps. Later points than `limits` has widen nothing.
std::optional<std::string> flaw_of_noise(Metric metric, const Pairs& noise, const Curve& limits,
                                         Precision precision, bool counts_steps) {
  constexpr double kMostGrowth = 16;  // in one step, and its square in many
  double largest = assumed_limit(metric, precision);
  int previous = 0;
  for (const auto& [step, pair] : noise) {
    if (step > kCloseSteps && !limits.contains(step)) break;
    double allowed = largest * std::pow(kMostGrowth, std::min(2, step - previous));
    if (counts_steps) allowed = std::min(allowed, most_round_off(metric, step, precision));
    if (pair.deviation() > allowed + pair.slack()) {
      return fmt::format(
          "at step {}, the noise run's {} is {:.2g} from the baseline's, which is more than "
          "round-off in {}; give a noise run that differs in its dtype alone",
          step, name_of(metric), pair.deviation(), name_of(precision));
    }
    largest = std::max(largest, pair.deviation());
    previous = step;
  }
  return std::nullopt;
}

}  // namespace

CurveBand band_of_reference(const Curves& reference, std::span<const Curves> jittered,
                            Precision precision) {
  CurveBand band{.expected = {.curves = reference}};
  for (const Metric metric : kMetrics)
    band.limit[metric] = jittered_limits(metric, reference[metric], jittered, precision);
  // Validations are too few to give a σ of their own that can be trusted.
  const Curve& loss_limits = band.limit[Metric::loss];
  for (auto& [step, limit] : band.limit[Metric::val_loss]) {
    const auto of_loss = loss_limits.find(std::max(1, step));
    if (of_loss != loss_limits.end()) limit = std::max(limit, of_loss->second);
  }
  return band;
}

CurveBand band_of_baseline(const Log& baseline, const Log* noise,
                           std::optional<Precision> precision) {
  const bool counts_steps = baseline.numbering != Numbering::entries;
  CurveBand band{.basis = CurveBand::Basis::baseline,
                 .name = "the baseline",
                 .expected = baseline,
                 .presumes_steps = !counts_steps && noise == nullptr};
  const Precision coarsest = precision.value_or(Precision::bf16);
  Curves measured;
  for (const Metric metric : kMetrics) {
    if (noise == nullptr) break;
    const Pairs pairs = pairs_of(metric, baseline, *noise);
    measured[metric] = measured_limits(metric, pairs);
    if (!band.flaw)
      band.flaw = flaw_of_noise(metric, pairs, measured[metric], coarsest, counts_steps);
  }

  // One second run can come close by chance, so its limit has a floor.
  const double least = assumed_limit(Metric::loss, std::min(coarsest, Precision::fp32));
  for (const Metric metric : kMetrics) {
    for (const auto& [step, value] : baseline.curves[metric]) {
      if (!std::isfinite(value)) continue;
      const auto of_loss = measured[Metric::loss].find(std::max(1, step));
      double& limit = band.limit[metric][step] = HUGE_VAL;
      if (measured[metric].contains(step) && of_loss != measured[Metric::loss].end()) {
        limit = std::max({measured[metric].at(step), of_loss->second, least});
        // Pooling must not let later steps widen the first ones.
        if (counts_steps && !band.flaw)
          limit = std::min(limit, most_round_off(metric, step, coarsest));
      } else if (step <= kCloseSteps && (counts_steps || band.presumes_steps)) {
        limit = assumed_limit(metric, coarsest);
      }
    }
  }
  return band;
}

CurveBand band_of_bits(const Log& baseline, std::string name) {
  CurveBand band{CurveBand::Basis::bits, std::move(name), baseline};
  for (const Metric metric : kMetrics) {
    for (const auto& [step, value] : baseline.curves[metric]) {
      if (std::isfinite(value)) band.limit[metric][step] = 0;
    }
  }
  return band;
}

}  // namespace parity
