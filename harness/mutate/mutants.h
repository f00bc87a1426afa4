#pragma once

#include "scenarios/cases.h"

namespace parity {

// A fault for each effect that applies at each kind of site, as --inject takes it. Sites are of one
// kind if they differ only in their layer, weight or projection. The workload's seed picks which of
// them is struck, and whether on one rank or on all. Only sites that match `glob` count.
std::vector<std::string> possible_faults(const Workload& workload, const Case& one,
                                         const std::string& glob);

}  // namespace parity
