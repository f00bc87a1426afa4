#include "compare/paired_curves.h"

#include <algorithm>

#include "compare/rules/tensor.h"

namespace parity {
namespace {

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

}  // namespace

double Pair::deviation() const { return relative_error(value, other); }
double Pair::slack() const { return other == 0 ? 0 : unit / std::abs(other); }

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
              std::max(unit_in(log), unit_in(other)), step};
    if (averaged && step > 1) {
      // The first interval is taken to be as long as the second.
      const int from = i > 0              ? steps[i - 1]
                       : steps.size() > 1 ? std::max(0, 2 * step - steps[1])
                                          : 0;
      const auto means = std::pair(mean_loss(log, from, step), mean_loss(other, from, step));
      if (!means.first || !means.second) continue;
      if (step - from > 1) pair = {*means.first, *means.second, pair.unit, from + 1};
    }
    pairs[step] = pair;
  }
  return pairs;
}

}  // namespace parity
