#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>

#include "core/thread_pool.h"

namespace parity {

// Keeps the values that were asked for most recently. Threads that ask for the same key at once
// share one computation, and help with its loops.
template <class Value>
class Memo {
 public:
  using Shared = std::shared_ptr<const Value>;

  Memo(std::size_t capacity, ThreadPool& pool) : capacity_(capacity), pool_(pool) {}

  Shared get(std::uint64_t key, const std::function<Value()>& compute) {
    std::packaged_task<Shared()> task([&] { return std::make_shared<const Value>(compute()); });
    std::unique_lock lock(mutex_);
    const auto known = std::ranges::find(entries_, key, &Entry::key);
    const bool fresh = known == entries_.end();
    if (fresh) {
      entries_.push_front({key, task.get_future().share()});
    } else {
      entries_.splice(entries_.begin(), entries_, known);
    }
    const std::shared_future<Shared> value = entries_.front().value;
    if (entries_.size() > capacity_) entries_.pop_back();
    lock.unlock();

    if (fresh) {
      task();
      pool_.wake();
    }
    pool_.help_until(
        [&] { return value.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    return value.get();
  }

 private:
  struct Entry {
    std::uint64_t key;
    std::shared_future<Shared> value;
  };

  std::size_t capacity_;
  ThreadPool& pool_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // the most recent first
};

}  // namespace parity
