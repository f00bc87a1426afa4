#pragma once

#include "parallel/model/block.h"

namespace parity {

// Some of the keys that a layer attends to. A layer can be unrolled: pass t then sees t + 1 blocks
// of keys, those of the passes so far.
struct KeySet {
  int pass = 0;
  int block = 0;
  Positions positions;

  friend auto operator<=>(const KeySet&, const KeySet&) = default;
};

// Which of those keys this rank's queries see.
using MaskRule = std::function<kernel::AttentionMask(const Microbatch&, const KeySet&)>;

// softmax(q kᵀ / √d) v with dropout, over the keys of all the context-parallel ranks.
class Attention {
 public:
  // One pass's keys and values, and their gradient from the passes done so far.
  struct KeyBlock {
    KeyValues own, gradient;
  };
  using KeyBlocks = std::vector<std::shared_ptr<KeyBlock>>;

  struct Saved {
    Tensor q, out, log_sum_exp;
    KeyBlocks blocks;
  };

  Attention(const Scope& scope, const ModelConfig& sizes, std::uint64_t seed, MaskRule rule);

  Saved forward(const Tensor& q, KeyBlocks blocks, const Microbatch& microbatch);

  // Gives dq, and adds to the gradient of each block.
  Tensor backward(const Tensor& dout, const Saved& saved, const Microbatch& microbatch);

 private:
  void merge(Saved& so_far, const kernel::Attention& more);
  kernel::AttentionMask mask(const Microbatch& microbatch, const KeySet& keys);
  Tensor dropout(const Microbatch& microbatch, const KeySet& keys);

  Rank& rank_;
  const Sequence& sequence_;
  std::string name_;
  Index heads_;
  double dropout_rate_;
  std::uint64_t seed_;
  MaskRule rule_;
};

}  // namespace parity
