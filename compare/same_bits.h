#pragma once

#include "compare/finding.h"
#include "trace/reader.h"

namespace parity {

// Where two complete runs of one layout first differ in a bit, in the order in which data flows.
// Activations and gradients count at the steps at which both have them. `other_name` is for the
// message.
std::optional<Finding> first_difference(const Trace& run, const Trace& other,
                                        std::string_view other_name);

}  // namespace parity
