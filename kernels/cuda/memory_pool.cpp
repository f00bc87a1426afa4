#include "kernels/cuda/memory_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/text.h"

namespace parity::cuda {
namespace {

constexpr std::array kAllStreams{Stream::compute, Stream::communication};

// Four sizes for each power of two, so that similar tensors share blocks and waste under a fifth.
Index block_size(Index bytes) {
  constexpr Index kSmallest = 512;
  const auto step = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 4);
  return bytes <= kSmallest ? kSmallest : ceil_div(bytes, step) * step;
}

}  // namespace

struct MemoryPool::Block {
  struct Use {
    OwnedEvent released = make_event();  // where the last earlier lease left this stream
    bool pending = false;                // that event may not have happened yet
  };

  Use& on(Stream stream) { return uses.at(static_cast<int>(stream)); }

  Owned<void*, cudaFree> device;
  Owned<void*, cudaFreeHost> host;
  std::array<Use, kStreams> uses;
};

class MemoryPool::Lease final : public Buffer {
 public:
  Lease(std::shared_ptr<MemoryPool> pool, Index size) : pool_(std::move(pool)), size_(size) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() override {
    if (block_ == nullptr) return;
    for (const Stream stream : kAllStreams) {
      if (!used_on(stream)) continue;
      Block::Use& use = block_->on(stream);
      use.pending = true;
      const cudaError_t status = cudaEventRecord(use.released.get(), native(stream));
      warn_unless_success(status, "releasing a tensor");
      if (status != cudaSuccess) return;  // nobody could know when it is free
    }
    pool_->released_[size_].push_back(block_);
  }

  std::byte* address(Stream stream) override {
    if (block_ == nullptr) block_ = &pool_->take(size_, stream);
    if (!std::exchange(used_on(stream), true)) wait_for_earlier_leases(stream);
    return static_cast<std::byte*>(block_->device ? block_->device.get() : block_->host.get());
  }

 private:
  // The block was free for the stream that took it, which says nothing about a second stream.
  void wait_for_earlier_leases(Stream stream) {
    for (const Stream other : kAllStreams) {
      if (other == stream || !block_->on(other).pending) continue;
      check(cudaStreamWaitEvent(native(stream), block_->on(other).released.get(), 0),
            "reusing memory");
    }
  }

  bool& used_on(Stream stream) { return used_.at(static_cast<int>(stream)); }
  cudaStream_t native(Stream stream) const { return (*pool_->streams_)[stream]; }

  std::shared_ptr<MemoryPool> pool_;
  Index size_;
  Block* block_ = nullptr;
  std::array<bool, kStreams> used_{};
};

MemoryPool::MemoryPool(std::shared_ptr<const Streams> streams, Place place)
    : streams_(std::move(streams)), place_(place) {}

MemoryPool::~MemoryPool() {
  for (const Stream stream : kAllStreams) {
    warn_unless_success(cudaStreamSynchronize((*streams_)[stream]), "closing the device");
  }
}

std::shared_ptr<Buffer> MemoryPool::allocate(Index bytes) {
  return std::make_shared<Lease>(shared_from_this(), block_size(bytes));
}

// Device work that is queued on the same stream comes first in any case.
bool MemoryPool::is_free_for(Block& block, Stream stream) const {
  return std::ranges::all_of(kAllStreams, [&](Stream other) {
    Block::Use& use = block.on(other);
    if (other == stream && place_ == Place::device) return true;
    use.pending = use.pending && !is_done(cudaEventQuery(use.released.get()));
    return !use.pending;
  });
}

// The newest block is likely to be this stream's own, and the oldest to have become idle. Looking
// only at the two ends keeps the cost constant when a stream is far behind.
MemoryPool::Block& MemoryPool::take(Index size, Stream stream) {
  constexpr Index kLooks = 4;
  std::deque<Block*>& released = released_[size];
  for (Index i = 0; i < std::min(kLooks, ceil_div(std::ssize(released), 2)); ++i) {
    for (const auto& at : {released.end() - 1 - i, released.begin() + i}) {
      Block& block = **at;
      if (!is_free_for(block, stream)) continue;
      released.erase(at);
      return block;
    }
  }
  return grow(size);
}

MemoryPool::Block& MemoryPool::grow(Index size) {
  auto block = std::make_unique<Block>();
  const std::string action = "allocating " + describe_bytes(static_cast<double>(size));
  void* memory = nullptr;
  if (place_ == Place::device) {
    check(cudaMalloc(&memory, size), action);
    block->device.reset(memory);
  } else {
    check(cudaMallocHost(&memory, size), action + " of pinned host memory");
    block->host.reset(memory);
  }
  return *blocks_.emplace_back(std::move(block));
}

}  // namespace parity::cuda
