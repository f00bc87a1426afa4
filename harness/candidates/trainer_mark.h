#pragma once

#include "scenarios/scenario.h"

namespace parity {

// A hash of what decides how a scenario's trainer behaves, as far as that can be seen from outside:
// the files that its command names, the code and settings beside them, its Python packages and its
// environment. It leaves `out` out. Where there are too many files to read, it equals no other.
std::string mark_of_trainer(const Scenario& scenario, const Path& out);

}  // namespace parity
