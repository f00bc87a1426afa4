#include "harness/run/second_look.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace parity {
namespace {

bool only_curves_fail(const CaseResult& result) {
  const auto is_of_curve = [](const Finding& finding) {
    return finding.measurement && finding.measurement->rule == Rule::curve;
  };
  return result.judgement.count() > 0 &&
         std::ranges::all_of(result.judgement.findings(), is_of_curve);
}

}  // namespace

bool needs_proof(const CaseResult& result, const std::set<int>& checked) {
  if (!only_curves_fail(result)) return false;
  const int step = result.judgement.findings().front().subject.step;
  return checked.contains(step) && checked.contains(std::max(1, step - 1));
}

std::set<int> steps_to_explain(const CaseResult& result, std::set<int> checked) {
  if (result.judgement.findings().empty()) {
    checked.insert(result.idle_steps.begin(), result.idle_steps.end());
    return checked;
  }
  const Subject& subject = result.judgement.findings().front().subject;
  if (subject.step < 1) return checked;
  if (subject.check == Check::determinism) {
    checked.insert(subject.step);
  } else if (subject.tensor.empty() && subject.site.empty()) {
    // A curve only says when a run went wrong. That step's tensors, or earlier ones, say where.
    const int first = needs_proof(result, checked) ? 1 : std::max(1, subject.step - 1);
    for (int step = first; step <= subject.step; ++step) checked.insert(step);
  }
  return checked;
}

bool doubt_without_room(Index checked_steps, const Disk& disk, CaseResult& result) {
  const std::uintmax_t needed = 2 * disk.per_checked_step * checked_steps;
  if (needed <= disk.free) return false;
  const Finding& first = result.judgement.findings().front();
  result.judgement.doubt_findings(fmt::format(
      "at step {}, {}. That step's tensors are right, and only the earlier ones can tell a fault "
      "from round-off; give an --out with {:.0f} GB free",
      first.subject.step, first.explanation.message, std::ceil(static_cast<double>(needed) / 1e9)));
  return true;
}

std::optional<Finding> fault_that_went_away(const CaseResult& first, const CaseResult& second) {
  const auto finding = [](int step, std::string_view fault) {
    return Finding{
        {Check::determinism, step},
        {fmt::format("one run {} in this step, and the next did not; the traces are the next one's",
                     fault)}};
  };
  if (first.judgement.count() > 0 && !(only_curves_fail(first) && first.digest == second.digest))
    return finding(first.judgement.findings().front().subject.step, "failed");
  for (const int step : first.idle_steps) {
    if (!second.idle_steps.contains(step))
      return finding(step, "left a weight and its optimizer state unchanged");
  }
  return std::nullopt;
}

}  // namespace parity
