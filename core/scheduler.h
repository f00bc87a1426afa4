#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "core/random.h"

namespace parity {

class Fiber;

// Runs the ranks of a case as fibers, and their streams as queues, on one thread.
//
// Queued work starts as late as it can: only when no rank can go on without it. A queue picked by
// the seed then runs until it has to wait, so it gets as far ahead of the others as its waits
// allow, and a missing wait gives a wrong answer. The same seed gives the same interleaving.
class Scheduler {
 public:
  class Queue;

  // Something that happens once, and that ranks and queues can wait for.
  class Signal {
    friend Scheduler;
    bool fired_ = false;
    std::vector<Queue*> queues_;
    std::vector<Fiber*> fibers_;
  };
  using SignalPtr = std::shared_ptr<Signal>;
  using Work = std::function<void()>;

  class Queue {
    friend Scheduler;
    std::deque<std::variant<Work, SignalPtr>> items_;  // the front is running or awaited
  };

  enum class Outcome : std::uint8_t { finished, deadlock };

  // Without a seed, what became ready last runs first. Ranks that work together then stay in the
  // processor's cache.
  explicit Scheduler(std::optional<std::uint64_t> seed);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  void spawn(Work rank);
  Queue& make_queue();

  // Appends work, or a wait for a signal.
  void enqueue(Queue& queue, std::variant<Work, SignalPtr> item);
  void fire(Signal& signal);

  // Whenever this queue can run it goes first, and another gives way to it between two items.
  void favour(Queue& queue) { favoured_ = &queue; }

  // For work that blocks the whole thread: it runs when no rank and no queue can.
  void when_idle(Work work) { idle_work_.push_back(std::move(work)); }

  // Suspends the calling rank. Never call it from a catch block or a destructor: the runtime keeps
  // one list of active exceptions for the whole thread.
  void block_until(Signal& signal);

  // Returns when nothing can advance, and rethrows what a rank or its work throws. In every case
  // all ranks have been unwound by then.
  Outcome run();

 private:
  template <class T>
  T* take_any(std::vector<T*>& ready);
  void resume(Fiber& fiber);
  void drain(Queue& queue);
  void unwind_ranks();

  std::optional<Random> random_;
  Index draws_ = 0;
  std::deque<Queue> queues_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Queue*> ready_queues_;
  std::vector<Fiber*> ready_fibers_;
  std::deque<Work> idle_work_;
  Queue* favoured_ = nullptr;
  Fiber* current_ = nullptr;
  bool unwinding_ = false;
};

}  // namespace parity
