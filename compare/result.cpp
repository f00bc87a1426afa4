#include "compare/result.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text.h"

namespace parity {

std::string_view name_of(Verdict verdict) { return kVerdictNames.at(static_cast<int>(verdict)); }
std::string_view name_of(Evidence evidence) {
  return kEvidenceNames.at(static_cast<int>(evidence));
}

std::string_view name_of(Mutant::Outcome outcome) {
  return Mutant::kOutcomeNames.at(static_cast<int>(outcome));
}

Verdict CaseResult::verdict() const {
  if (skipped) return Verdict::skipped;
  if (!judgement.findings().empty()) return Verdict::fail;
  if (error) return Verdict::error;
  if (judgement.doubted()) return Verdict::inconclusive;
  return judgement.margins().empty() && ranks.empty() ? Verdict::error : Verdict::pass;
}

std::optional<std::string> CaseResult::reason() const {
  switch (verdict()) {
    case Verdict::skipped:
      return skipped;
    case Verdict::error:
      return error.value_or("nothing was measured");
    case Verdict::inconclusive:
      return judgement.doubted();
    default:
      return std::nullopt;
  }
}

Mutant::Outcome Mutant::outcome() const {
  if (verdict == Verdict::fail) return Outcome::caught;
  return std::array{Outcome::no_effect, Outcome::round_off, Outcome::missed}.at(
      static_cast<int>(change));
}

Index RunResult::count(Verdict verdict) const {
  return std::ranges::count(cases, verdict, &CaseResult::verdict);
}

Index RunResult::count(Mutant::Outcome outcome) const {
  return std::ranges::count(mutants, outcome, &Mutant::outcome);
}

std::optional<std::string> RunResult::reason() const {
  if (const Index missed = count(Mutant::Outcome::missed); missed > 0)
    return "the rules missed " + counted(missed, "mutant");
  if (pending.empty()) return unanswered;
  return fmt::format("the run is unfinished, with {} to go", counted(std::ssize(pending), "case"));
}

Verdict RunResult::verdict() const {
  if (count(Mutant::Outcome::missed) > 0) return Verdict::fail;
  if (unanswered) return Verdict::error;
  if (!pending.empty() && count(Verdict::fail) == 0) return Verdict::error;
  for (const Verdict worst :
       {Verdict::fail, Verdict::error, Verdict::inconclusive, Verdict::pass}) {
    if (count(worst) > 0) return worst;
  }
  return Verdict::error;
}

int exit_status(Verdict verdict) {
  switch (verdict) {
    case Verdict::pass:
      return 0;
    case Verdict::fail:
      return 1;
    case Verdict::inconclusive:
      return 3;
    default:
      return 2;
  }
}

}  // namespace parity
