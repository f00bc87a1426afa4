#pragma once

#include <limits>

#include "compare/result.h"
#include "harness/candidates/recorded_run.h"

namespace parity {

// The run that an exact case must equal, bit for bit.
class BitwiseBaseline {
 public:
  static constexpr int kNever = std::numeric_limits<int>::max();

  // That run's traces, if it has any, may be removed afterwards: they stay open.
  BitwiseBaseline(const CaseResult& run, const Path& folder, std::string name);

  // Fails a run that no other rule has failed, at the first tensor that differs. From the step
  // `past_limbs` on, a correct run may differ too, so that is inconclusive.
  void enforce(CaseResult& result, const Path& folder, int past_limbs = kNever) const;

 private:
  std::string name_;
  std::optional<std::string> error_;
  std::string output_;
  Log log_;
  std::unique_ptr<Trace> trace_;
};

}  // namespace parity
