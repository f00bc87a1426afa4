#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "harness/processes/messages.h"

namespace parity {

// A worker's link to its supervisor. A thread of its own serves it, so the supervisor hears from a
// rank that is busy, and the process ends with its supervisor wherever the rank is stuck.
class SupervisorLink final : public SideChannel {
 public:
  // `unread`: what came along with the welcome.
  SupervisorLink(message::Link link, const message::Welcome& welcome,
                 std::vector<message::Any> unread);

  // The next case, or the status to exit with.
  std::variant<message::Assignment, message::Dismissal> next_task();

  // Returns when all the ranks have reported.
  void report(const message::Report& report);

  // This is also the only progress that a rank without calls shows.
  void note_step();

  void announce(std::span<const Request> requests) override;
  std::vector<int> next_cleared(const std::function<void()>& meanwhile) override;
  void set_waiting(bool waiting) override;

 private:
  void serve(const std::stop_token& stop);
  void take(message::Any message);

  message::Link link_;
  int rank_;
  double timeout_;

  std::mutex mutex_;  // guards the rest, and sending
  std::condition_variable changed_;
  std::deque<std::variant<message::Assignment, message::Dismissal>> tasks_;
  std::deque<std::vector<int>> cleared_;
  Index clearances_used_ = 0;
  message::Status status_;
  int waits_ = 0;  // they nest
  int cases_ended_ = 0;
  bool in_case_ = false;
  bool halted_ = false;
  bool dismissed_ = false;
  std::jthread thread_;
};

}  // namespace parity
