#pragma once

#include "core/curves.h"
#include "kernels/tensor.h"
#include "scenarios/schedule.h"
#include "trace/call.h"
#include "trace/piece.h"

namespace parity {

// Is shown what one rank computes. This one ignores it.
class Observer {
 public:
  virtual ~Observer() = default;

  // The tensor has its value once the compute stream has done what it has been given so far. It is
  // one piece, or several of one global tensor, side by side along dimension 1.
  virtual void tensor(const std::vector<Piece>& /*pieces*/, const Tensor& /*tensor*/) {}
  // All the action's work has been queued.
  virtual void end_action(const Action& /*action*/) {}

  virtual void violation(const Violation& /*violation*/) {}

  virtual void metric(int /*step*/, Metric /*metric*/, double /*value*/) {}

  // The rank's streams are idle.
  virtual void end_step(int /*step*/) {}
};

}  // namespace parity
