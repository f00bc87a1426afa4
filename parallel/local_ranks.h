#pragma once

#include "parallel/comm/local.h"

namespace parity {

using RankBody = std::function<void(Device&, Communicator&)>;

// No rank and no stream can advance. Known exactly, without a timeout.
class Deadlock : public std::runtime_error {
 public:
  explicit Deadlock(std::vector<StuckCall> stuck);

  const std::vector<StuckCall>& stuck() const { return stuck_; }

 private:
  std::vector<StuckCall> stuck_;
};

// Runs `body` once for each rank, as fibers that share one device, in an interleaving that
// `seed` replays. Throws ProtocolViolation, Deadlock, or whatever a rank throws.
void run_local_ranks(int world, Device& device, std::uint64_t seed, const RankBody& body);

}  // namespace parity
