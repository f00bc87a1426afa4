#pragma once

#include "parallel/schedule/action.h"
#include "scenarios/layout.h"

namespace parity {

// The computing actions of one training step, in the order in which PyTorch 2.10 runs them.
Schedule generate_schedule(const Layout& layout);

}  // namespace parity
