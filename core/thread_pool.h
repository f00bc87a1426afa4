#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "core/dtype.h"

namespace parity {

// Threads that cases and kernels share. Loops nest: the caller always works on its own loop, and
// idle threads join the oldest loop that has work left, so whole cases are spread first.
class ThreadPool {
 public:
  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs body(0), ..., body(count - 1). After an exception no more start, and it is rethrown.
  void for_each(Index count, const std::function<void(Index)>& body);

  // The same, with no more than `at_once` running at a time.
  void for_each(Index count, int at_once, const std::function<void(Index)>& body);

  // Helps with the loops inside other cases until `is_done`, which wake() makes it ask again.
  void help_until(const std::function<bool()>& is_done);
  void wake();

 private:
  struct Loop;

  void help_until(const std::function<bool()>& is_done, int depth,
                  std::unique_lock<std::mutex>& lock);

  void run_next(Loop& loop, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Loop*> open_;  // loops with iterations not yet started, oldest first
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace parity
