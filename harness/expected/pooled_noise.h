#pragma once

#include "harness/expected/restart.h"

namespace parity {

// Where one token dominates a step, its round-off is nearly one random number, and one draw of
// that can be small by chance. This raises the noises of `targets` to their RMS over more draws.
void pool_noise(PassTargets& targets, int draws, const std::function<PassTargets(int)>& draw);

}  // namespace parity
