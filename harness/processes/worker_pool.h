#pragma once

#include "harness/processes/messages.h"

namespace parity {

// Where the ranks of a case come from, when they are processes.
class WorkerPool {
 public:
  virtual ~WorkerPool() = default;

  // Why it cannot run a layout.
  virtual std::optional<Obstacle> find_obstacle(const Layout& layout) const = 0;

  // Whether their memory comes on top of this process's.
  virtual bool starts_processes() const = 0;

  // Throws Breakdown once there is no point in starting another case of any kind.
  virtual void require_intact() const = 0;

  // As supervise(). Any thread may call it.
  virtual void run(const Layout& layout, const message::Assignment& assignment,
                   Observations& seen) = 0;
};

}  // namespace parity
