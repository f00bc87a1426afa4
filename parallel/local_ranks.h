#pragma once

#include "parallel/comm/local.h"

namespace parity {

// Runs `body` once for each rank, as fibers that share one device, in an interleaving that
// `seed` replays. Throws ProtocolViolation, Deadlock, or whatever a rank throws.
void run_local_ranks(int world, Device& device, std::uint64_t seed, const RankBody& body);

}  // namespace parity
