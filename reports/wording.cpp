#include "reports/wording.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text.h"

namespace parity {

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

Index count_findings(const Judgement& judgement) {
  return std::ssize(judgement.findings()) + judgement.findings_omitted();
}

std::optional<std::string> worst_share_of(const Judgement& judgement) {
  const auto worst = judgement.worst_margin();
  if (!worst) return std::nullopt;
  const double share = worst->measurement.share();
  return fmt::format(fmt::runtime(share < 100 ? "{:.2f} ({})" : "{:.2g} ({})"), share,
                     name_of(worst->measurement.rule));
}

std::set<std::string> notes_on(const CaseResult& one, const RunResult& result) {
  std::set<std::string> notes(one.judgement.notes().begin(), one.judgement.notes().end());
  const Index steps = std::ssize(one.curves[Metric::loss]);
  if (one.verdict() == Verdict::pass && one.evidence == Evidence::tensors && !result.baseline &&
      std::distance(one.checked_steps.lower_bound(1), one.checked_steps.end()) < steps) {
    notes.insert(
        fmt::format("tensors were compared at steps {} of {}; check.steps = \"all\" compares all",
                    fmt::join(one.checked_steps, ", "), steps));
  }
  return notes;
}

std::string describe(const MatrixShard& shard) {
  return fmt::format("shard {}/{}", shard.index, shard.count);
}

}  // namespace parity
