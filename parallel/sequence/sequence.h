#pragma once

#include "parallel/sequence/key_exchange.h"
#include "parallel/sequence/tensor_parallel.h"

namespace parity {

// How the ranks divide the positions of a row, and how they reach those of the others.
class Sequence {
 public:
  Sequence(Rank& rank, const Layout& layout, Index length, Index chunk);

  // One of which every rank has all the positions, whatever the layout.
  static Sequence undivided(Rank& rank, Index length) { return {rank, Layout(), length, length}; }

  Index length() const { return length_; }
  // The positions that make one term of an exact sum.
  Index chunk() const { return chunk_; }

  // What this rank has inside the tensor-parallel parts, and of the residual stream outside them.
  const Positions& inside() const { return inside_; }
  const Positions& outside() const { return outside_by_rank_[holders_.index]; }

  TensorParallel& tp() const { return *tp_; }
  KeyExchange& keys() const { return *keys_; }

  // Outside: y[q] = x[q − by] in the order of the whole row, and zero where that is no position.
  // `by` is 1 or −1.
  Tensor shifted(const Site& site, const Tensor& x, Index by) const;

 private:
  Rank& rank_;
  Index length_;
  Index chunk_;
  Axis holders_;
  Positions inside_;
  std::vector<Positions> outside_by_rank_;
  std::unique_ptr<TensorParallel> tp_;
  std::unique_ptr<KeyExchange> keys_;
};

}  // namespace parity
