#pragma once

#include "harness/processes/worker_links.h"
#include "trace/deadlock.h"

namespace parity {

// The workers can run no more cases, and their traces may be cut off anywhere.
class Breakdown : public std::runtime_error {
 public:
  explicit Breakdown(const std::string& what, std::optional<int> lost_rank = {})
      : std::runtime_error(what), lost_rank_(lost_rank) {}

  // The one whose process ended.
  std::optional<int> lost_rank() const { return lost_rank_; }

 private:
  std::optional<int> lost_rank_;
};

// Runs one case on the workers, and clears its calls. Adds what its ranks observed to `seen`.
// Throws ProtocolViolation or Deadlock once all ranks have stopped in good order, and
// Breakdown when one has died, failed or stalled.
void supervise(WorkerLinks& links, const message::Assignment& assignment, Observations& seen);

}  // namespace parity
