#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "scenarios/layout.h"
#include "scenarios/settings.h"

namespace parity {

// One workload in one layout.
struct Case {
  std::string name;
  Layout layout;
  Location where;
  std::optional<std::string> skipped;  // why, for an impossible combination of a list's values
};

// One case for each combination of each table's lists. A table none of whose combinations can run
// is an InputError.
std::vector<Case> read_cases(const Settings& defaults, std::span<const Settings> tables,
                             const Workload& workload);

}  // namespace parity
