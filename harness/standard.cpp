#include "harness/standard.h"

#include <fmt/core.h>

#include "compare/same_bits.h"
#include "harness/recording.h"

namespace parity {

Standard::Standard(const CaseResult& run, const Path& folder, std::string name)
    : name_(std::move(name)), error_(run.error), curves_(run.curves) {
  if (!error_ && run.evidence == Evidence::tensors)
    trace_ = std::make_unique<Trace>(traces_in(folder));
}

void Standard::enforce(CaseResult& result, const Path& folder) const {
  if (result.error || result.verdict() == Verdict::fail) return;
  if (error_) {
    result.error = fmt::format("{}: {}", name_, *error_);
    return;
  }
  const auto difference =
      trace_ ? first_difference_across_layouts(Trace(traces_in(folder)), *trace_, name_)
             : first_difference(result.curves, curves_, name_);
  if (difference) return result.judgement.fail(*difference);
  result.judgement.note(fmt::format("it has the {} of {}", trace_ ? "bits" : "log", name_));
}

}  // namespace parity
