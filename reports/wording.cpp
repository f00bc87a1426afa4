#include "reports/wording.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"

namespace parity {
namespace {

// "steps 1, 2, 6-9".
std::string describe_steps(const Steps& steps) {
  constexpr std::size_t kMostRuns = 6;
  std::vector<std::string> parts;
  Index rest = steps.count();
  for (const auto& [first, last] : steps.runs()) {
    if (parts.size() == kMostRuns) break;
    parts.push_back(first == last
                        ? std::to_string(first)
                        : fmt::format("{}{}{}", first, last - 1 == first ? ", " : "-", last));
    rest -= last - first + 1;
  }
  return fmt::format("step{} {}{}", steps.count() == 1 ? "" : "s", fmt::join(parts, ", "),
                     rest > 0 ? fmt::format(" and {} more", rest) : "");
}

}  // namespace

bool is_graver(Verdict verdict, Verdict than) {
  return std::ranges::find(kGravestFirst, verdict) < std::ranges::find(kGravestFirst, than);
}

Verdict verdict_like(Mutant::Outcome outcome) {
  using enum Verdict;
  return std::array{pass, fail, skipped, skipped}.at(static_cast<int>(outcome));
}

std::vector<const CaseResult*> gravest_first(const RunResult& result) {
  std::vector<const CaseResult*> cases;
  for (const Verdict verdict : kGravestFirst) {
    for (const CaseResult& one : result.cases) {
      if (one.verdict() == verdict) cases.push_back(&one);
    }
  }
  return cases;
}

std::string describe(const Finding& finding) {
  const std::vector<int>& ranks = finding.explanation.ranks;
  const int step = finding.subject.step;
  return fmt::format("{}, {}{}: {}", step == 0 ? "before step 1" : fmt::format("step {}", step),
                     name_of(finding.subject.check),
                     ranks.empty() ? "" : ", " + describe_ranks(ranks),
                     printable(finding.explanation.message));
}

std::vector<std::string> causes_of(const Judgement& judgement) {
  std::vector<std::string> causes;
  for (const Finding& finding : judgement.findings()) {
    if (!finding.follows) causes.push_back(describe(finding));
  }
  return causes;
}

std::optional<std::string> worst_share_of(const Judgement& judgement) {
  const auto worst = judgement.worst_margin();
  if (!worst) return std::nullopt;
  const double share = worst->measurement.share();
  return fmt::format(fmt::runtime(share < 100 ? "{:.2f} ({})" : "{:.2g} ({})"), share,
                     name_of(worst->measurement.rule));
}

std::optional<std::string> describe(const Coverage& coverage) {
  std::vector<std::string> parts;
  const auto add = [&](const Steps& steps, std::string_view how) {
    if (!steps.empty()) parts.push_back(fmt::format("{} {}", describe_steps(steps), how));
  };
  add(coverage.by_tensors, "by tensors");
  add(coverage.by_curves_alone(), "by curves alone");
  add(coverage.not_judged(), "not judged");
  if (parts.empty()) return std::nullopt;
  // A long run in 16 bits has many tensors that are too noisy at some step.
  constexpr Index kMostOfOneReason = 4;
  std::map<std::string, Index> by_reason;
  for (const auto& [what, why] : coverage.left_out) {
    if (++by_reason[why] <= kMostOfOneReason)
      parts.push_back(fmt::format("left out: {} ({})", what, why));
  }
  for (const auto& [why, count] : by_reason) {
    if (count <= kMostOfOneReason) continue;
    parts.push_back(
        fmt::format("left out: {} more in result.json ({})", count - kMostOfOneReason, why));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::map<std::string, Index> count_coverages(const RunResult& result) {
  std::map<std::string, Index> counts;
  for (const CaseResult& one : result.cases) {
    if (const auto text = describe(one.judgement.coverage())) ++counts[*text];
  }
  return counts;
}

std::map<std::string, Index> count_notes(const RunResult& result) {
  std::map<std::string, Index> counts;
  for (const CaseResult& one : result.cases) {
    const std::vector<std::string>& notes = one.judgement.notes();
    for (const std::string& note : std::set(notes.begin(), notes.end())) ++counts[note];
  }
  return counts;
}

std::string describe(const MatrixShard& shard) {
  return fmt::format("shard {}/{}", shard.index, shard.count);
}

}  // namespace parity
