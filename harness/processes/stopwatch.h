#pragma once

#include <algorithm>

#include "core/socket.h"

namespace parity {

// How often both ends look at their links.
inline constexpr Seconds kTick{0.05};

// Time for timeouts, read about once a tick. A long gap between readings counts little, so that a
// run that was suspended as a whole does not take its ranks for stalled.
class Stopwatch {
 public:
  double seconds() {
    const auto now = std::chrono::steady_clock::now();
    return total_ += std::min(1.0, Seconds(now - std::exchange(last_, now)).count());
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  double total_ = 0;
};

}  // namespace parity
