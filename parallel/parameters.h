#pragma once

#include "parallel/shards.h"

namespace parity {

// One use of a weight by a block: the rank's whole part, while it is gathered, and its gradient.
class Parameter {
 public:
  Parameter(Rank& rank, WeightPart part, Index chunk)
      : rank_(rank), part_(std::move(part)), chunk_(chunk) {}

  const Box& box() const { return part_.box; }
  bool is_frozen() const { return part_.frozen; }
  // Along the dimension that tp splits, the features that make one term of an exact sum.
  Index chunk() const { return chunk_; }
  const Tensor& weight() const;
  Sum& gradient();

 private:
  friend class ParameterGroup;

  Rank& rank_;
  WeightPart part_;
  Index chunk_;
  WeightShard* shard_ = nullptr;  // once loaded
  Tensor gathered_;
  std::optional<Sum> gradient_;
};

// The weights of one block, which FSDP gathers, frees and reduces together.
class ParameterGroup {
 public:
  ParameterGroup(Rank& rank, const ModelConfig& model, std::string name)
      : rank_(rank), model_(model), name_(std::move(name)) {}

  Parameter& declare(const std::string& name, const Shape& shape, Split split);

  // `place` is the block's, in the forward pass.
  void load(Shards& shards, int place, const StateSource& source);

  // Holds nest: the first starts the gather, and releasing the last frees the weights.
  void hold();
  void await_weights();
  void release();

  // Starts to reduce what the blocks have added to gradient(), and frees it.
  void reduce_gradients();
  void await_gradients();

 private:
  struct Reduced {
    InFlight in_flight;
    std::vector<std::pair<WeightShard*, Tensor>> chunks;
  };

  Rank& rank_;
  const ModelConfig& model_;
  std::string name_;
  std::deque<Parameter> parameters_;
  int holds_ = 0;
  std::optional<InFlight> gathering_;
  std::optional<Reduced> reducing_;
};

}  // namespace parity
