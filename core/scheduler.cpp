#include "core/scheduler.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/fiber.h"

namespace parity {
namespace {

// Thrown into a blocked rank to end it. Not a std::exception, so that no handler takes it.
struct Unwind {};

}  // namespace

Scheduler::Scheduler(std::optional<std::uint64_t> seed) {
  if (seed) random_.emplace(*seed, "interleaving");
}
Scheduler::~Scheduler() = default;

void Scheduler::spawn(Work rank) {
  fibers_.push_back(std::make_unique<Fiber>([this, rank = std::move(rank)] {
    try {
      if (!unwinding_) rank();
    } catch (const Unwind&) {
      return;
    }
  }));
  ready_fibers_.push_back(fibers_.back().get());
}

Scheduler::Queue& Scheduler::make_queue() { return queues_.emplace_back(); }

void Scheduler::enqueue(Queue& queue, std::variant<Work, SignalPtr> item) {
  if (queue.items_.empty()) ready_queues_.push_back(&queue);
  queue.items_.push_back(std::move(item));
}

void Scheduler::fire(Signal& signal) {
  signal.fired_ = true;
  for (Queue* queue : std::exchange(signal.queues_, {})) ready_queues_.push_back(queue);
  for (Fiber* fiber : std::exchange(signal.fibers_, {})) ready_fibers_.push_back(fiber);
}

void Scheduler::block_until(Signal& signal) {
  if (signal.fired_) return;
  if (current_ == nullptr) throw std::logic_error("Scheduler: only a rank can block");
  signal.fibers_.push_back(current_);
  current_->suspend();
  if (unwinding_) throw Unwind{};
}

template <class T>
T* Scheduler::take_any(std::vector<T*>& ready) {
  if (random_) std::swap(ready[random_->below(std::ssize(ready), draws_++)], ready.back());
  T* taken = ready.back();
  ready.pop_back();
  return taken;
}

void Scheduler::resume(Fiber& fiber) {
  current_ = &fiber;
  fiber.resume();
  current_ = nullptr;
}

void Scheduler::drain(Queue& queue) {
  for (; !queue.items_.empty(); queue.items_.pop_front()) {
    if (favoured_ != nullptr && std::ranges::count(ready_queues_, favoured_) > 0)
      return ready_queues_.push_back(&queue);
    if (const Work* work = std::get_if<Work>(&queue.items_.front())) {
      (*work)();
    } else if (Signal& signal = *std::get<SignalPtr>(queue.items_.front()); !signal.fired_) {
      signal.queues_.push_back(&queue);
      return;
    }
  }
}

void Scheduler::unwind_ranks() {
  unwinding_ = true;
  for (Queue& queue : queues_) queue.items_.clear();
  for (const auto& fiber : fibers_) {
    if (!fiber->finished()) resume(*fiber);
  }
}

Scheduler::Outcome Scheduler::run() {
  std::exception_ptr error;
  try {
    while (true) {
      if (!ready_fibers_.empty()) {
        resume(*take_any(ready_fibers_));
      } else if (favoured_ != nullptr && std::erase(ready_queues_, favoured_) > 0) {
        drain(*favoured_);
      } else if (!ready_queues_.empty()) {
        drain(*take_any(ready_queues_));
      } else if (!idle_work_.empty()) {
        idle_work_.front()();
        idle_work_.pop_front();
      } else {
        break;
      }
    }
  } catch (...) {
    error = std::current_exception();
  }
  const bool finished =
      std::ranges::all_of(fibers_, [](const auto& fiber) { return fiber->finished(); }) &&
      std::ranges::all_of(queues_, [](const Queue& queue) { return queue.items_.empty(); });
  unwind_ranks();
  if (error) std::rethrow_exception(error);
  return finished ? Outcome::finished : Outcome::deadlock;
}

}  // namespace parity
