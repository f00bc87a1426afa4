#pragma once

#include "parallel/rank.h"

namespace parity {

// One step round a ring: each rank sends tensors to the next, and gets their like from the one
// before. Kernels launched before arrived() run while they travel.
class RingPass {
 public:
  RingPass(Rank& rank, const Site& site, const Axis& axis, const std::vector<Tensor>& outgoing);

  const std::vector<Tensor>& arrived();

 private:
  Rank& rank_;
  std::vector<Tensor> incoming_;
  InFlight in_flight_;
};

}  // namespace parity
