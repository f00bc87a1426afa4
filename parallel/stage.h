#pragma once

#include <functional>
#include <map>

#include "parallel/model/block.h"
#include "parallel/observer.h"

namespace parity {

// Whether a pass trains, or else which validation batch it runs.
struct Pass {
  std::optional<int> validation_batch;

  bool trains() const { return !validation_batch; }
};

// A run of blocks on one rank, and what they have saved of the microbatches in flight.
class Stage {
 public:
  Stage(Rank& rank, const Workload& workload, int index, int stages, Observer& observer);

  const std::vector<std::unique_ptr<Block>>& blocks() const { return blocks_; }
  int first_place() const { return first_place_; }

  // Room for what the neighbouring stages send.
  Tensor empty_input(Range rows) const;
  Tensor empty_output_gradient(Range rows) const;

  Tensor forward(Tensor x, const Microbatch& microbatch, const Pass& pass);
  Tensor input_gradient(Tensor dy, const Microbatch& microbatch);
  void weight_gradient(const Microbatch& microbatch);

  // Both gradients, a block at a time, so that each block frees its memory at once.
  Tensor backward(Tensor dy, const Microbatch& microbatch);

  // Keeps all the blocks gathered, and their gradients unreduced, until reshard().
  void unshard();
  void reshard();
  void reduce_gradients();

 private:
  enum class Order : std::uint8_t { forward, backward };

  void with_weights(Order order, const std::function<void(int)>& use);
  Tensor block_input_gradient(int i, const Tensor& dy, const Microbatch& microbatch);
  void block_weight_gradient(int i, const Microbatch& microbatch);
  void show(Kind kind, int occurrence, int i, Range rows, const Tensor& tensor);

  Rank& rank_;
  Observer& observer_;
  int first_place_ = 0;
  std::unique_ptr<Block> previous_;  // never loaded: it only declares this stage's input
  std::vector<std::unique_ptr<Block>> blocks_;
  std::map<Index, std::vector<std::any>> saved_;  // by the microbatch's first row, then by block
  bool unsharded_ = false;
};

}  // namespace parity
