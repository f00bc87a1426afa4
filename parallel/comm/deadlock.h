#pragma once

#include <stdexcept>

#include "trace/call.h"

namespace parity {

// A call that a rank's stream has reached, and the ranks whose streams have not.
struct StuckCall {
  Call call;
  std::vector<int> awaited;
};

// No rank and no stream can advance. Known exactly, without a timeout.
class Deadlock : public std::runtime_error {
 public:
  explicit Deadlock(std::vector<StuckCall> stuck);

  const std::vector<StuckCall>& stuck() const { return stuck_; }

 private:
  std::vector<StuckCall> stuck_;
};

}  // namespace parity
