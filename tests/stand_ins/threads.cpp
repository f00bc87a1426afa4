#include "tests/stand_ins/threads.h"

#include <array>
#include <mutex>

#include "core/fiber.h"

namespace parity::stand_in {
namespace {

constexpr unsigned kMostThreads = 1024;

// There is one, because __shared__ variables are statics.
class Multiprocessor {
 public:
  static Multiprocessor& instance() {
    static Multiprocessor only;
    return only;
  }

  Multiprocessor() = default;
  Multiprocessor(const Multiprocessor&) = delete;
  Multiprocessor& operator=(const Multiprocessor&) = delete;
  ~Multiprocessor() {
    body_ = nullptr;
    for (Fiber& fiber : fibers_) fiber.resume();
  }

  void run(unsigned blocks, unsigned threads, bool backwards, const std::function<void()>& body) {
    const std::lock_guard lock(mutex_);
    gridDim = {blocks, 1, 1};
    blockDim = {threads, 1, 1};
    backwards_ = backwards;
    body_ = &body;
    for (unsigned block = 0; block < blocks; ++block) {
      blockIdx.x = backwards ? blocks - 1 - block : block;
      run_block();
    }
  }

  void block_barrier() { meet(at_barrier_, blockDim.x); }

  // Two sets of values take turns, since a fast lane may write again before a slow one has read.
  std::span<const std::uint64_t, kLanes> exchange(std::uint64_t value) {
    Warp& warp = warps_[threadIdx.x / kLanes];
    auto& values = warp.values[warp.exchanges % 2];
    values[threadIdx.x % kLanes] = value;
    if (warp.waiting.size() + 1 == kLanes) ++warp.exchanges;
    meet(warp.waiting, kLanes);
    return values;
  }

 private:
  struct Thread {
    Fiber* fiber;
    unsigned index;
  };
  struct Warp {
    std::vector<Thread> waiting;
    std::array<std::array<std::uint64_t, kLanes>, 2> values{};
    unsigned exchanges = 0;
  };

  void run_block() {
    started_ = 0;
    while (!ready_.empty() || started_ < blockDim.x) {
      if (ready_.empty()) ready_.push_back({idle_fiber(), 0});
      current_ = ready_.back().fiber;
      threadIdx.x = ready_.back().index;
      ready_.pop_back();
      current_->resume();
    }
    if (idle_.size() != fibers_.size()) violation("not all threads reach a barrier or a shuffle");
  }

  // A fiber whose thread ends takes the next, so a kernel without barriers never switches.
  void serve() {
    while (body_ != nullptr) {
      while (ready_.empty() && started_ < blockDim.x) {
        threadIdx.x = backwards_ ? blockDim.x - 1 - started_ : started_;
        ++started_;
        (*body_)();
      }
      idle_.push_back(current_);
      current_->suspend();
    }
  }

  Fiber* idle_fiber() {
    if (idle_.empty()) return &fibers_.emplace_back([this] { serve(); });
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  void meet(std::vector<Thread>& waiting, std::size_t expected) {
    if (waiting.size() + 1 < expected) {
      waiting.push_back({current_, threadIdx.x});
      return current_->suspend();
    }
    ready_.insert(ready_.end(), waiting.begin(), waiting.end());
    waiting.clear();
  }

  std::mutex mutex_;
  const std::function<void()>* body_ = nullptr;
  bool backwards_ = false;
  unsigned started_ = 0;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
  Fiber* current_ = nullptr;
  std::vector<Thread> ready_;
  std::vector<Thread> at_barrier_;
  std::array<Warp, kMostThreads / kLanes> warps_;
};

}  // namespace

cudaError_t enqueue_grid(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.y * grid.z * block.y * block.z != 1 || config.dynamicSmemBytes != 0) {
    violation("the stand-in has only one dimension, and only static shared memory");
  }
  if (grid.x == 0 || block.x == 0 || block.x > kMostThreads) return cudaErrorInvalidConfiguration;
  if (!machine().has(config.stream)) return cudaErrorInvalidResourceHandle;
  config.stream->items.emplace_back([=, thread = std::move(thread)] {
    Multiprocessor::instance().run(grid.x, block.x, machine().draw(2) == 1, thread);
    return true;
  });
  return cudaSuccess;
}

void block_barrier() { Multiprocessor::instance().block_barrier(); }

std::span<const std::uint64_t, kLanes> exchange_in_warp(unsigned mask, std::uint64_t value) {
  if (mask != 0xFFFFFFFF) violation("the stand-in knows only full warp masks");
  return Multiprocessor::instance().exchange(value);
}

}  // namespace parity::stand_in
