#pragma once

#include <deque>
#include <map>
#include <vector>

#include "kernels/cuda/runtime.h"

namespace parity::cuda {

// Memory that is reused in stream order. A buffer can be dropped as soon as its last work has been
// queued: its block then remembers that point of each stream that used it.
//
// Nothing goes back to CUDA before the pool ends, since cudaFree waits for all streams, and one may
// be in a collective. Buffers keep the pool alive.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  enum class Place : std::uint8_t {
    device,
    pinned_host,  // the host writes these at once, so no stream may still be using one
  };

  MemoryPool(std::shared_ptr<const Streams> streams, Place place);
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  // Takes its block at first use, when its stream is known.
  std::shared_ptr<Buffer> allocate(Index bytes);

 private:
  struct Block;
  class Lease;

  Block& take(Index size, Stream stream);
  Block& grow(Index size);
  bool is_free_for(Block& block, Stream stream) const;

  std::shared_ptr<const Streams> streams_;
  Place place_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::map<Index, std::deque<Block*>> released_;  // by size, oldest first
};

}  // namespace parity::cuda
