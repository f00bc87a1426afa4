#pragma once

#include "scenarios/cases.h"
#include "scenarios/seed.h"

namespace parity {

// The bugs that a case could not show even if they were there, each with its remedy.
std::vector<std::string> coverage_notes(const Workload& workload, const SeedData& seed,
                                        const Case& one);

}  // namespace parity
