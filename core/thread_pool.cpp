#include "core/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>

namespace parity {
namespace {

// How many loop bodies this thread is inside.
thread_local int nesting = 0;  // NOLINT(*-non-const-global-variables): a property of the stack

}  // namespace

struct ThreadPool::Loop {
  const std::function<void(Index)>* body = nullptr;
  Index count = 0;
  int depth = 0;
  Index started = 0;
  Index running = 0;
  std::exception_ptr error;
};

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) {
    workers_.emplace_back([this] {
      std::unique_lock lock(mutex_);
      while (!stopping_) {
        if (open_.empty()) {
          changed_.wait(lock);
        } else {
          run_next(*open_.front(), lock);
        }
      }
    });
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_next(Loop& loop, std::unique_lock<std::mutex>& lock) {
  const Index iteration = loop.started++;
  if (loop.started == loop.count) std::erase(open_, &loop);
  ++loop.running;
  lock.unlock();

  std::exception_ptr error;
  const int outer = std::exchange(nesting, loop.depth + 1);
  try {
    (*loop.body)(iteration);
  } catch (...) {
    error = std::current_exception();
  }
  nesting = outer;

  lock.lock();
  if (error && !loop.error) {
    loop.error = error;
    loop.started = loop.count;
    std::erase(open_, &loop);
  }
  if (--loop.running == 0 && loop.started == loop.count) changed_.notify_all();
}

void ThreadPool::for_each(Index count, const std::function<void(Index)>& body) {
  if (count <= 1 || workers_.empty()) {
    for (Index i = 0; i < count; ++i) body(i);
    return;
  }
  Loop loop{.body = &body, .count = count, .depth = nesting};
  std::unique_lock lock(mutex_);
  open_.push_back(&loop);
  changed_.notify_all();
  while (loop.started < count) run_next(loop, lock);
  help_until([&] { return loop.running == 0; }, loop.depth + 1, lock);
  if (loop.error) std::rethrow_exception(loop.error);
}

// Only with loops from `depth` on: a kernel must not end up waiting for a whole case.
void ThreadPool::help_until(const std::function<bool()>& is_done, int depth,
                            std::unique_lock<std::mutex>& lock) {
  while (!is_done()) {
    const auto deeper =
        std::ranges::find_if(open_, [&](const Loop* other) { return other->depth >= depth; });
    if (deeper == open_.end()) {
      changed_.wait(lock);
    } else {
      run_next(**deeper, lock);
    }
  }
}

void ThreadPool::help_until(const std::function<bool()>& is_done) {
  std::unique_lock lock(mutex_);
  help_until(is_done, std::max(1, nesting), lock);
}

void ThreadPool::wake() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void ThreadPool::for_each(Index count, int at_once, const std::function<void(Index)>& body) {
  std::atomic<Index> next = 0;
  for_each(std::min<Index>(count, at_once), [&](Index /*lane*/) {
    for (Index i = next++; i < count; i = next++) body(i);
  });
}

}  // namespace parity
