#include "compare/result.h"

#include <algorithm>

namespace parity {

std::string_view name_of(Verdict verdict) {
  constexpr std::array kNames{"pass", "fail", "inconclusive", "skipped", "error"};
  return kNames.at(static_cast<int>(verdict));
}

std::string_view name_of(Evidence evidence) {
  return evidence == Evidence::tensors ? "tensors" : "curves";
}

Verdict CaseResult::verdict() const {
  if (skipped) return Verdict::skipped;
  if (!judgement.findings().empty()) return Verdict::fail;
  if (error) return Verdict::error;
  if (judgement.doubted()) return Verdict::inconclusive;
  return judgement.margins().empty() ? Verdict::error : Verdict::pass;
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

Index RunResult::count(Verdict verdict) const {
  return std::ranges::count(cases, verdict, &CaseResult::verdict);
}

Verdict RunResult::verdict() const {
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
