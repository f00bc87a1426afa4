#pragma once

#include "scenarios/scenario.h"

namespace parity {

// A case that is simpler than a scenario's only one, in one respect.
struct Simplification {
  std::string without;  // what it does without: "tp = 2". Empty if it is only smaller.
  Case one;
  std::vector<std::string> sets;
};

// Those that save the most come first. Some may be impossible.
std::vector<Simplification> simplifications_of(const Scenario& scenario, int failing_step);

}  // namespace parity
