#pragma once

#include "compare/finding.h"
#include "trace/reader.h"

namespace parity {

// Where two complete runs of one layout first differ in a bit, in the order in which data flows.
// Activations and gradients count at the steps at which both have them. `other_name` is for the
// message.
std::optional<Finding> first_difference(const Trace& run, const Trace& other,
                                        std::string_view other_name);

// The same for runs in any two layouts, by whole tensors. Those that only one of them records, or
// that are recorded as terms of a sum, do not count.
std::optional<Finding> first_difference_across_layouts(const Trace& run, const Trace& other,
                                                       std::string_view other_name);

// Where there are only curves.
std::optional<Finding> first_difference(const Curves& run, const Curves& other,
                                        std::string_view other_name);

}  // namespace parity
