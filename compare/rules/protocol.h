#pragma once

#include "compare/coverage.h"
#include "trace/deadlock.h"
#include "trace/matcher.h"
#include "trace/reader.h"

namespace parity {

Finding finding_of(const Mismatch& mismatch);
Finding finding_of(const Violation& violation);

// A cycle of waits, or else a wait for a rank that `has_ended` without making the call.
std::optional<Finding> finding_of(const std::vector<StuckCall>& stuck,
                                  const std::function<bool(int rank)>& has_ended);

// What a layout asks of the engine's calls, both of whose ends can agree on a wrong dtype.
struct CallDtypes {
  Dtype working = Dtype::fp32;
  bool exact = false;
};

std::optional<Finding> find_wrong_dtype(const Call& call, const CallDtypes& demanded);
std::optional<Finding> first_wrong_dtype(const Trace& trace, const CallDtypes& demanded,
                                         Coverage& coverage);

// Pairs the recorded calls as NCCL would. Gives the first two that meet and do not agree, a
// deadlock, or the first call that met nobody. What follows any of these is a consequence.
std::optional<Finding> first_protocol_fault(const Trace& trace, Coverage& coverage);

// The earliest that any rank saw.
std::optional<Finding> first_violation(std::vector<Violation> violations);

}  // namespace parity
