#pragma once

#include "compare/finding.h"
#include "trace/reader.h"

namespace parity {

// Pairs the recorded calls as NCCL would. Gives the first two that meet and do not agree, or, for a
// run that reached its end, the first call that met nobody. What follows either is a consequence.
std::optional<Finding> first_protocol_fault(const Trace& trace);

}  // namespace parity
