#include "harness/run/bitwise_baseline.h"

#include <fmt/core.h>

#include "compare/logged_curves.h"
#include "compare/same_bits.h"

namespace parity {

BitwiseBaseline::BitwiseBaseline(const CaseResult& run, const Path& folder, std::string name)
    : name_(std::move(name)), error_(run.error), output_(run.output), log_{.curves = run.curves} {
  if (const auto& findings = run.judgement.findings(); !error_ && !findings.empty())
    error_ = "it fails, so no run can be held to it: " + findings.front().explanation.message;
  if (error_ || traces_in(folder).empty()) return;
  trace_ = std::make_unique<Trace>(traces_in(folder));
  log_ = log_of(*trace_);
}

void BitwiseBaseline::enforce(CaseResult& result, const Path& folder, int past_limbs) const {
  if (result.error || result.verdict() == Verdict::fail) return;
  if (error_) {
    result.error = fmt::format("{}: {}", name_, *error_);
    result.output = output_;
    return;
  }
  const bool has_bits = trace_ && result.digest;
  const auto trace = has_bits ? std::make_unique<Trace>(traces_in(folder)) : nullptr;
  const auto difference = first_difference({{.curves = result.curves}, trace.get()},
                                           {log_, has_bits ? trace_.get() : nullptr}, name_);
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
