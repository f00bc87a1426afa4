#pragma once

#include "scenarios/scenario.h"

namespace parity {

// The text of a scenario with this one's workload and overrides, and that case alone. Its paths are
// absolute, so it means the same wherever it is put.
std::string write_scenario(const Scenario& scenario, const Case& one);

}  // namespace parity
