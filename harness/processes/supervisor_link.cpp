#include "harness/processes/supervisor_link.h"

#include <cstdlib>

#include <fmt/core.h>

#include "harness/processes/stopwatch.h"

namespace parity {
namespace {

using namespace message;

// The rank's thread may be deep inside MPI, Gloo or CUDA, and nothing can call it back.
[[noreturn]] void abandon(int rank, std::string_view why) {
  fmt::print(stderr, "parity: rank {} ends: {}\n", rank, why);
  std::_Exit(2);
}

}  // namespace

SupervisorLink::SupervisorLink(Link link, const Welcome& welcome, std::vector<Any> unread)
    : link_(std::move(link)), rank_(welcome.place.rank), timeout_(welcome.timeout) {
  for (Any& message : unread) take(std::move(message));
  thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

void SupervisorLink::serve(const std::stop_token& stop) {
  Stopwatch watch;
  double last_heard = 0;
  double last_status = 0;
  while (!stop.stop_requested() && !dismissed_) {
    if (!link_.is_open()) abandon(rank_, "the judging process, rank 0, has died");
    Socket::wait_for_any(std::array{&link_.socket()}, kTick);
    std::vector<Any> messages = link_.receive();
    const double now = watch.seconds();

    const std::lock_guard lock(mutex_);
    if (!messages.empty()) last_heard = now;
    if (now - last_heard > timeout_) abandon(rank_, "the judging process, rank 0, has stalled");
    for (Any& message : messages) take(std::move(message));
    if (in_case_ && now - last_status >= kTick.count()) {
      last_status = now;
      link_.send(status_);
    }
    if (!messages.empty()) changed_.notify_all();
  }
}

void SupervisorLink::take(Any message) {
  if (auto* clearance = std::get_if<Clearance>(&message)) {
    cleared_.push_back(std::move(clearance->places));
  } else if (const auto* order = std::get_if<Order>(&message)) {
    halted_ = halted_ || *order == Order::halt;
    if (*order != Order::disconnect) return;
    in_case_ = false;
    ++cases_ended_;
  } else if (auto* assignment = std::get_if<Assignment>(&message)) {
    tasks_.emplace_back(std::move(*assignment));
    in_case_ = true;
    halted_ = false;
    clearances_used_ = 0;
    status_.steps = 0;
  } else if (const auto* dismissal = std::get_if<Dismissal>(&message)) {
    if (in_case_) std::_Exit(dismissal->exit_status);
    tasks_.emplace_back(*dismissal);
    dismissed_ = true;
  }
}

std::variant<Assignment, Dismissal> SupervisorLink::next_task() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !tasks_.empty(); });
  auto task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void SupervisorLink::report(const Report& report) {
  std::unique_lock lock(mutex_);
  link_.send(report);
  changed_.wait(lock, [&, before = cases_ended_] { return cases_ended_ > before; });
}

void SupervisorLink::announce(std::span<const Request> requests) {
  Announcement announcement;
  for (const Request& request : requests) announcement.calls.push_back(call_of(request, rank_));
  const std::lock_guard lock(mutex_);
  ++status_.progress;
  link_.send(announcement);
}

std::vector<int> SupervisorLink::next_cleared(const std::function<void()>& meanwhile) {
  const WaitingForPeers waiting(*this);
  std::unique_lock lock(mutex_);
  status_.starved_after = clearances_used_;
  while (!changed_.wait_for(lock, kTick, [&] { return !cleared_.empty() || halted_; })) {
    lock.unlock();
    meanwhile();
    lock.lock();
  }
  status_.starved_after = -1;
  if (cleared_.empty()) throw Halted();
  ++clearances_used_;
  std::vector<int> places = std::move(cleared_.front());
  cleared_.pop_front();
  return places;
}

void SupervisorLink::set_waiting(bool waiting) {
  const std::lock_guard lock(mutex_);
  waits_ += waiting ? 1 : -1;
  status_.waiting = waits_ > 0;
  ++status_.progress;
}

void SupervisorLink::note_step() {
  const std::lock_guard lock(mutex_);
  ++status_.steps;
  ++status_.progress;
}

}  // namespace parity
