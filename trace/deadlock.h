#pragma once

#include <stdexcept>

#include "trace/call.h"

namespace parity {

class Trace;

// A call that a rank has reached, and the ranks that have not.
struct StuckCall {
  Call call;
  std::vector<int> awaited;
};

// Calls whose ranks each wait for the next one's, and the last for the first. Empty if the waits
// never come round.
std::vector<Call> cycle_among(const std::vector<StuckCall>& stuck);

// "rank 0 waits for rank 1, which waits for rank 0: ...", with each rank's call.
std::string describe_cycle(const std::vector<Call>& cycle);

// Replays the calls and waits of a run whose calls agree, and gives those that cannot finish.
std::vector<StuckCall> stuck_calls_in(const Trace& trace);

// No rank and no stream of a live run can advance. Known exactly, without a timeout.
class Deadlock : public std::runtime_error {
 public:
  explicit Deadlock(std::vector<StuckCall> stuck)
      : std::runtime_error("no rank can advance"), stuck_(std::move(stuck)) {}

  const std::vector<StuckCall>& stuck() const { return stuck_; }

 private:
  std::vector<StuckCall> stuck_;
};

}  // namespace parity
