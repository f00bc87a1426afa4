#include "compare/log_rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "compare/tensor_rules.h"
#include "core/text.h"

namespace parity {
namespace {

// Two correct runs drift apart after this many steps, by more than a fixed limit can allow for.
constexpr int kCloseSteps = 10;
constexpr Index kRunningMeanPoints = 20;

// One step of two curves. `unit` is how much printing may have moved them apart.
struct Pair {
  double value = 0;
  double other = 0;
  double unit = 0;

  double deviation() const { return relative_error({&value, 1}, {&other, 1}); }
  double slack() const { return other == 0 ? 0 : unit / std::abs(other); }
};
using Pairs = std::map<int, Pair>;

std::vector<int> common_steps(const Curve& a, const Curve& b) {
  std::vector<int> steps;
  for (const auto& [step, value] : a) {
    if (b.contains(step)) steps.push_back(step);
  }
  return steps;
}

// The mean loss of the steps in (from, to], if the log tells it.
std::optional<double> mean_loss(const Log& log, int from, int to) {
  const Curve& losses = log.curves[Metric::loss];
  double sum = 0;
  int previous = from;
  for (auto point = losses.upper_bound(from); point != losses.upper_bound(to); ++point) {
    if (!log.interval_means && point->first != previous + 1) return std::nullopt;
    sum += point->second * (point->first - previous);
    previous = point->first;
  }
  return sum / (to - from);
}

Pairs pairs_of(Metric metric, const Log& log, const Log& other) {
  const std::vector<int> steps = common_steps(log.curves[metric], other.curves[metric]);
  const bool averaged = metric == Metric::loss && (log.interval_means || other.interval_means);
  Pairs pairs;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const int step = steps[i];
    const auto unit_in = [&](const Log& one) {
      return one.units[metric].contains(step) ? one.units[metric].at(step) : 0;
    };
    Pair pair{log.curves[metric].at(step), other.curves[metric].at(step),
              std::max(unit_in(log), unit_in(other))};
    if (averaged && step > 1) {
      // The first interval is taken to be as long as the second.
      const int from = i > 0              ? steps[i - 1]
                       : steps.size() > 1 ? std::max(0, 2 * step - steps[1])
                                          : 0;
      const auto means = std::pair(mean_loss(log, from, step), mean_loss(other, from, step));
      if (!means.first || !means.second) continue;
      if (step - from > 1) pair = {*means.first, *means.second, pair.unit};
    }
    pairs[step] = pair;
  }
  return pairs;
}

// All three curves of two runs, to be walked step by step so that the earliest finding is the
// first.
class PairedCurves {
 public:
  PairedCurves(const Log& log, const Log& other) {
    for (const Metric metric : kMetrics) {
      for (const auto& [step, pair] : pairs_.emplace_back(pairs_of(metric, log, other)))
        order_.emplace(step, metric);
    }
  }

  const Pairs& operator[](Metric metric) const { return pairs_.at(static_cast<int>(metric)); }
  const std::set<std::pair<int, Metric>>& order() const { return order_; }

 private:
  std::vector<Pairs> pairs_;
  std::set<std::pair<int, Metric>> order_;
};

double assumed_limit(Metric metric, std::optional<Dtype> dtype) {
  const bool of_norm = metric == Metric::grad_norm;
  if (dtype == Dtype::fp64) return 1e-9;
  if (dtype == Dtype::fp32) return of_norm ? 1e-4 : 1e-5;
  return of_norm ? 0.1 : 1e-3;
}

// 8 times the running maximum of the RMS deviation around each step, until that is too wide.
Curve measured_limits(Metric metric, const Pairs& noise) {
  std::vector<double> squares;
  for (const auto& [step, pair] : noise) squares.push_back(std::pow(pair.deviation(), 2));
  Curve limits;
  double limit = 0;
  Index i = 0;
  for (const auto& [step, pair] : noise) {
    const auto first = squares.begin() + std::max<Index>(0, i - kPooledNeighbours);
    const auto last = squares.begin() + std::min(std::ssize(squares), ++i + kPooledNeighbours);
    const double here =
        kSigmas * std::sqrt(std::accumulate(first, last, 0.0) / static_cast<double>(last - first));
    if (!(here <= widest_limit(metric))) break;
    limits[step] = limit = std::max(limit, here);
  }
  return limits;
}

class BaselineRules {
 public:
  BaselineRules(const Log& log, const CurveBaseline& baseline, Judgement& judgement)
      : baseline_(baseline), pairs_(log, baseline.log), judgement_(judgement) {
    if (baseline.noise == nullptr) return;
    const PairedCurves noise(baseline.log, *baseline.noise);
    for (const Metric metric : kMetrics) measured_[metric] = measured_limits(metric, noise[metric]);
  }

  bool run() {
    if (pairs_[Metric::loss].empty()) return false;
    for (const auto& [step, metric] : pairs_.order()) {
      if (!has_left_its_band(metric, judgement_)) judge_point(metric, step);
    }
    if (!last_close_step_) {
      judgement_.doubt(
          fmt::format("the runs share none of the first {} steps, and later ones only show gross "
                      "faults; give --noise",
                      kCloseSteps));
    } else if (!has_left_its_band(Metric::loss, judgement_) &&
               *last_close_step_ < pairs_[Metric::loss].rbegin()->first) {
      judgement_.note(
          fmt::format("after step {}, values only had to be finite, with running means of the loss "
                      "within {:.0f}%",
                      *last_close_step_, 100 * widest_limit(Metric::loss)));
    }
    return true;
  }

 private:
  std::optional<double> limit_at(Metric metric, int step) const {
    if (baseline_.bitwise) return 0;
    const double slack = pairs_[metric].at(step).slack();
    // One second run can come close by chance, so its limit has a floor.
    const double least =
        assumed_limit(Metric::loss, std::min(baseline_.dtype.value_or(Dtype::fp32), Dtype::fp32));
    const auto of_loss = measured_[Metric::loss].find(std::max(1, step));
    if (measured_[metric].contains(step) && of_loss != measured_[Metric::loss].end()) {
      return std::max({measured_[metric].at(step), of_loss->second, least}) + slack;
    }
    if (step <= kCloseSteps) return assumed_limit(metric, baseline_.dtype) + slack;
    return std::nullopt;
  }

  void judge_point(Metric metric, int step) {
    const Pair& pair = pairs_[metric].at(step);
    if (!std::isfinite(pair.other)) {
      return judgement_.doubt(
          fmt::format("at step {}, {} is not finite in the baseline", step, name_of(metric)));
    }
    const auto limit = limit_at(metric, step);
    if (limit && metric == Metric::loss) last_close_step_ = step;
    const Measurement m{Rule::curve, pair.deviation(), limit.value_or(HUGE_VAL)};
    const bool holds = judgement_.measure({check_of(metric), step}, m, [&]() -> Explanation {
      const std::string allowed = baseline_.bitwise ? "--bitwise allows no difference"
                                  : limit
                                      ? fmt::format("round-off explains a relative {:.2g}", *limit)
                                      : "it must be finite";
      return {fmt::format("{} is {}, but the baseline's is {}; {}", name_of(metric), pair.value,
                          pair.other, allowed)};
    });
    if (holds && !limit && metric != Metric::grad_norm) judge_running_mean(metric, step);
  }

  void judge_running_mean(Metric metric, int step) {
    const Pairs& losses = pairs_[metric];
    Pair sums;
    Index count = 0;
    for (auto at = std::reverse_iterator(losses.upper_bound(step));
         at != losses.rend() && count < kRunningMeanPoints; ++at) {
      if (!std::isfinite(at->second.other)) return;
      sums = {sums.value + at->second.value, sums.other + at->second.other,
              sums.unit + at->second.unit};
      ++count;
    }
    const Measurement m{Rule::running_mean, sums.deviation(),
                        widest_limit(Metric::loss) + sums.slack()};
    judgement_.measure({check_of(metric), step}, m, [&]() -> Explanation {
      const auto points = static_cast<double>(count);
      return {fmt::format("the mean {} of the last {} is {:.6g}, but the baseline's is {:.6g}",
                          name_of(metric), counted(count, "point"), sums.value / points,
                          sums.other / points)};
    });
  }

  const CurveBaseline& baseline_;
  PairedCurves pairs_;
  Judgement& judgement_;
  Curves measured_;
  std::optional<int> last_close_step_;
};

// A log of every tenth step need not have the last one.
void doubt_an_early_end(const Curve& losses, int last_step, Judgement& judgement) {
  const auto last = losses.rbegin();
  int interval = last->first;
  if (losses.size() > 1) interval -= std::next(last)->first;
  if (last->first + interval > last_step) return;
  judgement.doubt(fmt::format("the run ends at step {} of {}", last->first, last_step));
}

// Also at the steps that the other side lacks.
void require_finite(const Log& log, const Curves& other, Judgement& judgement) {
  const auto is_finite = [](const auto& point) { return std::isfinite(point.second); };
  for (const Metric metric : kMetrics) {
    const auto point = std::ranges::find_if_not(log.curves[metric], is_finite);
    if (point == log.curves[metric].end() || has_left_its_band(metric, judgement)) continue;
    const std::string message = fmt::format("{} is {}", name_of(metric), point->second);
    if (std::ranges::all_of(other[metric], is_finite)) {
      judgement.fail({{check_of(metric), point->first}, {message}});
    } else {
      judgement.doubt(fmt::format("at step {}, {}, and the other side is not finite either",
                                  point->first, message));
    }
  }
}

}  // namespace

bool judge_log(const Log& log, const CurveBand& band, Judgement& judgement) {
  const PairedCurves pairs(log, {.curves = band.reference});
  if (pairs[Metric::loss].empty()) return false;
  CurveBand printed;
  for (const auto& [step, metric] : pairs.order()) {
    const Pair& pair = pairs[metric].at(step);
    printed.reference[metric][step] = pair.other;
    if (band.limit[metric].contains(step))
      printed.limit[metric][step] = band.limit[metric].at(step) + pair.slack();
    judge_curve(metric, step, pair.value, printed, judgement);
  }
  require_finite(log, band.reference, judgement);
  doubt_an_early_end(log.curves[Metric::loss], band.reference[Metric::loss].rbegin()->first,
                     judgement);
  note_unjudged_curves(printed, judgement);
  return true;
}

bool judge_log(const Log& log, const CurveBaseline& baseline, Judgement& judgement) {
  if (!BaselineRules(log, baseline, judgement).run()) return false;
  const Curves& other = baseline.log.curves;
  require_finite(log, other, judgement);
  doubt_an_early_end(log.curves[Metric::loss], other[Metric::loss].rbegin()->first, judgement);
  for (const Metric metric : kMetrics) {
    const auto is_absent = [&](const auto& point) {
      return !log.curves[metric].contains(point.first);
    };
    const auto absent = std::ranges::find_if(other[metric], is_absent);
    if (!baseline.bitwise || absent == other[metric].end()) continue;
    judgement.fail(
        {{Check::missing, absent->first},
         {fmt::format("the baseline has a {} here, and the run has none", name_of(metric))}});
  }
  return true;
}

void note_curves_alone(const Log& log, const Curves& other, Judgement& judgement) {
  const std::vector<int> steps = common_steps(log.curves[Metric::loss], other[Metric::loss]);
  judgement.note(
      fmt::format("only curves were judged, at {} from {} to {}; they cannot prove a run correct",
                  counted(std::ssize(steps), "step"), steps.front(), steps.back()));
}

void note_uncompared_curves(const Log& log, const Curves& other, Judgement& judgement) {
  if (common_steps(log.curves[Metric::grad_norm], other[Metric::grad_norm]).empty()) {
    judgement.note(
        "no gradient norm was compared, and a wrongly scaled gradient shows in no other curve");
  }
  if (!other[Metric::val_loss].empty() &&
      common_steps(log.curves[Metric::val_loss], other[Metric::val_loss]).empty()) {
    judgement.note("no validation loss was compared");
  }
}

}  // namespace parity
