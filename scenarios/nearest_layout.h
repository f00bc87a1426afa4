#pragma once

#include "scenarios/layout.h"

namespace parity {

struct NearestLayout {
  Layout layout;
  std::string changes;  // "tp = 2, microbatches = 4"
};

// The layout that can run the workload with the fewest keys changed, and then by the smallest
// factors.
NearestLayout nearest_layout(const Layout& impossible, const Workload& workload);

}  // namespace parity
