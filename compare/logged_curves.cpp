#include "compare/logged_curves.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace parity {
namespace {

std::vector<LoggedValue> by_rank(const Trace& trace) {
  std::vector<LoggedValue> all = trace.logged_values();
  std::ranges::stable_sort(all, {}, &LoggedValue::rank);
  return all;
}

// Of a curve that was logged in bf16, and else none. Its terms were rounded too, as they were
// added.
Curve three_bf16_spacings(const Curve& curve) {
  Curve spacings;
  for (const auto& [step, value] : curve) {
    if (!std::isnormal(value)) continue;
    if (round_to(Dtype::bf16, value) != value) return {};
    spacings[step] = std::ldexp(3 * 2 * unit_roundoff(Dtype::bf16), std::ilogb(value));
  }
  return spacings;
}

}  // namespace

LoggedCurves::LoggedCurves(const Trace& trace) {
  for (const LoggedValue& one : by_rank(trace)) logged_[{one.metric, one.step}].push_back(one);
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

Log log_of(const Trace& trace) {
  Log log;
  for (const LoggedValue& one : by_rank(trace))
    log.curves[one.metric].try_emplace(one.step, one.value);
  // The engine logs in its master dtype.
  if (!trace.outside_ranks()) return log;
  for (const Metric metric : kMetrics) log.units[metric] = three_bf16_spacings(log.curves[metric]);
  return log;
}

}  // namespace parity
