#include "harness/run/bitwise_baseline.h"

#include <fmt/core.h>

#include "compare/same_bits.h"
#include "harness/candidates/recorded_run.h"

namespace parity {

BitwiseBaseline::BitwiseBaseline(const CaseResult& run, const Path& folder, std::string name)
    : name_(std::move(name)), error_(run.error), output_(run.output), curves_(run.curves) {
  if (const auto& findings = run.judgement.findings(); !error_ && !findings.empty())
    error_ = "it fails, so it sets no standard: " + findings.front().explanation.message;
  if (!error_ && run.evidence == Evidence::tensors)
    trace_ = std::make_unique<Trace>(traces_in(folder));
}

void BitwiseBaseline::enforce(CaseResult& result, const Path& folder, int past_limbs) const {
  if (result.error || result.verdict() == Verdict::fail) return;
  if (error_) {
    result.error = fmt::format("{}: {}", name_, *error_);
    result.output = output_;
    return;
  }
  const bool has_bits = trace_ && result.digest;
  const auto difference =
      has_bits ? first_difference_across_layouts(Trace(traces_in(folder)), *trace_, name_)
               : first_difference(result.curves, curves_, name_);
  if (!difference) {
    result.judgement.note(
        has_bits
            ? fmt::format("it has the bits of {}: digest {:016x}", name_, result.digest.value_or(0))
            : fmt::format("it logs the digits of {}; only a trace would show the bits", name_));
  } else if (difference->subject.step < past_limbs) {
    result.judgement.fail(*difference);
  } else {
    result.judgement.doubt(fmt::format(
        "{}, but step {}'s gradient norm is too large for exact sums: see docs/exact.md",
        difference->explanation.message, past_limbs));
  }
}

}  // namespace parity
