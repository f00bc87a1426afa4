#pragma once

#include "harness/processes/crew.h"
#include "trace/deadlock.h"

namespace parity {

// The crew can run no more cases, and its traces may be cut off anywhere.
class Breakdown : public std::runtime_error {
 public:
  explicit Breakdown(const std::string& what, std::optional<int> lost_rank = {})
      : std::runtime_error(what), lost_rank_(lost_rank) {}

  // The one whose process ended.
  std::optional<int> lost_rank() const { return lost_rank_; }

 private:
  std::optional<int> lost_rank_;
};

// Runs one case on the crew, and clears its calls. Adds what its ranks observed to `seen`.
// Throws ProtocolViolation or Deadlock once all ranks have stopped in good order, and
// Breakdown when one has died, failed or stalled.
void supervise(Crew& crew, const message::Assignment& assignment, Observations& seen);

}  // namespace parity
