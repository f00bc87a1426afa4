#include "compare/curve_rules.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "compare/tensor_rules.h"

namespace parity {
namespace {

double deviation(double value, double exact) { return relative_error({&value, 1}, {&exact, 1}); }

Curve limits_of(Metric metric, const Curve& exact, std::span<const Curves> jittered,
                Dtype working) {
  std::vector<double> variances;
  for (const auto& [step, value] : exact) {
    double squares = 0;
    for (const Curves& run : jittered)
      squares += std::pow(deviation(run[metric].at(step), value), 2);
    if (!std::isfinite(squares)) break;
    variances.push_back(squares / static_cast<double>(jittered.size()));
  }

  const double least =
      working == Dtype::fp64 ? kFp64Limit : kSigmas * 2 * unit_roundoff(Dtype::fp32);
  Curve limits;
  bool too_wide = false;
  auto point = exact.begin();
  for (Index i = 0; i < std::ssize(variances); ++i, ++point) {
    const Index first = std::max<Index>(0, i - kPooledNeighbours);
    const Index last = std::min(std::ssize(variances) - 1, i + kPooledNeighbours);
    double sum = 0;
    for (Index j = first; j <= last; ++j) sum += variances[j];
    const double limit = kSigmas * std::sqrt(sum / static_cast<double>(last - first + 1));
    too_wide = too_wide || limit > widest_limit(metric);
    limits[point->first] = too_wide ? HUGE_VAL : std::max(limit, least);
  }
  return limits;
}

}  // namespace

CurveBand calibrate_curves(const Curves& reference, std::span<const Curves> jittered,
                           Dtype working) {
  CurveBand band{reference};
  for (const Metric metric : kMetrics) {
    band.limit[metric] = limits_of(metric, reference[metric], jittered, working);
  }
  // Validations are too few to give a σ of their own that can be trusted.
  const Curve& loss_limits = band.limit[Metric::loss];
  for (auto& [step, limit] : band.limit[Metric::val_loss]) {
    const auto of_loss = loss_limits.find(std::max(1, step));
    if (of_loss != loss_limits.end()) limit = std::max(limit, of_loss->second);
  }
  return band;
}

LoggedCurves::LoggedCurves(const Trace& trace) {
  std::vector<LoggedValue> all = trace.logged_values();
  std::ranges::stable_sort(all, {}, &LoggedValue::rank);
  for (const LoggedValue& logged : all) {
    curves_[logged.metric].try_emplace(logged.step, logged.value);
    logged_[{logged.metric, logged.step}].push_back(logged);
  }
}

int LoggedCurves::ranks(Metric metric, int step) const {
  const auto found = logged_.find({metric, step});
  return found == logged_.end() ? 0 : static_cast<int>(found->second.size());
}

std::optional<double> LoggedCurves::value(Metric metric, int step, Judgement& judgement) const {
  const auto found = logged_.find({metric, step});
  if (found == logged_.end()) {
    const Subject subject{Check::missing, step};
    judgement.fail({subject, {fmt::format("no rank logged {}", name_of(metric))}});
    return std::nullopt;
  }
  const LoggedValue& first = found->second.front();
  const auto other = std::ranges::find_if(found->second, [&](const LoggedValue& logged) {
    return logged.value != first.value && !(std::isnan(logged.value) && std::isnan(first.value));
  });
  if (other != found->second.end()) {
    const Subject subject{Check::replica, step};
    const std::set<int> ranks{first.rank, other->rank};
    Explanation explanation{fmt::format("{} is {} on rank {}, but {} on rank {}", name_of(metric),
                                        first.value, first.rank, other->value, other->rank),
                            {ranks.begin(), ranks.end()},
                            {"replicas differ"}};
    judgement.fail({subject, std::move(explanation)});
  }
  return first.value;
}

bool has_left_its_band(Metric metric, const Judgement& judgement) {
  return std::ranges::any_of(judgement.findings(), [&](const Finding& finding) {
    return finding.subject.check == check_of(metric) && finding.measurement &&
           (finding.measurement->rule == Rule::curve ||
            finding.measurement->rule == Rule::running_mean);
  });
}

void judge_curve(Metric metric, int step, double value, const CurveBand& band,
                 Judgement& judgement) {
  const Subject subject{check_of(metric), step};
  if (has_left_its_band(metric, judgement)) return;
  const double exact = band.reference[metric].at(step);
  const auto limit = band.limit[metric].find(step);
  if (limit == band.limit[metric].end()) {
    return judgement.doubt(
        fmt::format("from step {} on, {} is not finite in the reference", step, name_of(metric)));
  }
  const Measurement m{Rule::curve, deviation(value, exact), limit->second};
  judgement.measure(subject, m, [&]() -> Explanation {
    return {.message =
                fmt::format("{} is {:.9g}, but the free-running reference's is {:.9g}; round-off "
                            "explains a relative {:.2g}",
                            name_of(metric), value, exact, m.limit),
            .factor = value / exact};
  });
}

void note_unjudged_curves(const CurveBand& band, Judgement& judgement) {
  for (const Metric metric : kMetrics) {
    const Curve& limits = band.limit[metric];
    const auto open = std::ranges::find(limits, HUGE_VAL, &Curve::value_type::second);
    if (open == limits.end()) continue;
    judgement.note(
        fmt::format("the {} curve only has to be finite from step {} on, where correct runs "
                    "may be over {:.0f}% apart",
                    name_of(metric), open->first, 100 * widest_limit(metric)));
  }
}

}  // namespace parity
