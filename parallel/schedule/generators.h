#pragma once

#include "scenarios/layout.h"
#include "scenarios/schedule.h"

namespace parity {

// The computing actions of one training step, in the order in which PyTorch 2.10 runs them; or
// all the actions of the user's file.
Schedule generate_schedule(const Layout& layout);

}  // namespace parity
