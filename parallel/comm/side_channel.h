#pragma once

#include <deque>
#include <functional>
#include <stdexcept>

#include "parallel/comm/communicator.h"

namespace parity {

// No more calls will be cleared, because some do not agree or no rank can advance.
class Halted : public std::runtime_error {
 public:
  Halted() : std::runtime_error("the run was halted") {}
};

// How ranks that are processes check their calls against each other. A transport moves data only
// for calls that were cleared, so a mismatch or a deadlock never reaches its library.
class SideChannel {
 public:
  virtual ~SideChannel() = default;

  // The requests of one issue().
  virtual void announce(std::span<const Request> requests) = 0;

  // Waits until more requests of the oldest unfinished announcement are cleared, and gives their
  // places in it. All ranks learn of meetings in one order, so they can make them one after
  // another. Calls `meanwhile` now and then. Throws Halted.
  virtual std::vector<int> next_cleared(const std::function<void()>& meanwhile) = 0;

  // Tells a rank that waits for its peers from the one that holds them up.
  virtual void set_waiting(bool waiting) = 0;
};

class WaitingForPeers {
 public:
  explicit WaitingForPeers(SideChannel& channel) : channel_(channel) { channel.set_waiting(true); }
  WaitingForPeers(const WaitingForPeers&) = delete;
  WaitingForPeers& operator=(const WaitingForPeers&) = delete;
  ~WaitingForPeers() { channel_.set_waiting(false); }

 private:
  SideChannel& channel_;
};

// Clears everything unseen, for benchmarks.
class NoSideChannel final : public SideChannel {
 public:
  void announce(std::span<const Request> requests) override {
    std::vector<int>& places = announced_.emplace_back();
    for (int place = 0; place < std::ssize(requests); ++place) places.push_back(place);
  }

  std::vector<int> next_cleared(const std::function<void()>& /*meanwhile*/) override {
    std::vector<int> places = std::move(announced_.front());
    announced_.pop_front();
    return places;
  }

  void set_waiting(bool /*waiting*/) override {}

 private:
  std::deque<std::vector<int>> announced_;
};

}  // namespace parity
