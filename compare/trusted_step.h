#pragma once

#include <fmt/core.h>

#include "compare/as_recorded.h"

namespace parity {

// One step of a run that is taken to be right, so that a fault in it is no finding. It throws
// UnsoundTrace instead.
class TrustedStep {
 public:
  TrustedStep(const Trace& trace, int step) : trace_(trace), record_(trace, step, faults_) {}

  bool has_values(Kind kind) const { return record_.has_values(kind); }
  Dtype dtype_of(const TensorSpec& spec) const { return as_stored(spec).dtype; }
  std::uint64_t hash(const TensorSpec& spec) { return sound(record_.hash(as_stored(spec))); }
  Assembled values(const TensorSpec& spec) { return sound(record_.values(as_stored(spec))); }
  std::optional<double> norm(const TensorSpec& spec) { return record_.norm(spec); }

 private:
  TensorSpec as_stored(TensorSpec spec) const {
    const auto found = record_.index().find(spec.key);
    if (found != record_.index().end()) spec.dtype = found->second.front().dtype;
    return spec;
  }

  template <class T>
  T sound(std::optional<T> result) const {
    if (result && faults_.findings().empty()) return *std::move(result);
    const Finding& fault = faults_.findings().at(0);
    throw UnsoundTrace(
        trace_, fmt::format("in step {}, {}", fault.subject.step, fault.explanation.message));
  }

  const Trace& trace_;
  Judgement faults_;
  StepRecord record_;
};

}  // namespace parity
