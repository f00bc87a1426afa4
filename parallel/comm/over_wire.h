#pragma once

#include "parallel/comm/side_channel.h"
#include "parallel/comm/wire.h"

namespace parity {

// Runs `body` as one rank whose calls go through host memory and a wire, from any device.
//
// In a collective each rank sends every other what that one needs, and sums are made on the device
// in rank order. MPI and Gloo have no bf16, and promise no order; this way every wire gives the
// bits of the local transport. Streams run late here too, in an order that `seed` replays.
void run_over_wire(int rank, Device& device, Wire& wire, SideChannel& channel, std::uint64_t seed,
                   const RankBody& body);

}  // namespace parity
