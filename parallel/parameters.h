#pragma once

#include <deque>
#include <optional>

#include "parallel/sum.h"
#include "scenarios/seed.h"

namespace parity {

// Which dimension of a weight tensor parallelism splits.
enum class Split : std::uint8_t { none, rows, columns };

// One weight. Tensor parallelism gives the rank a box of it, and FSDP keeps only a chunk of that
// box's rows here. Chunks are padded to one size, because collectives need equal counts.
class Parameter {
 public:
  Parameter(Rank& rank, std::string name, const Shape& shape, Split split);

  // For the model: the rank's whole box, while it is gathered, and that box's gradient.
  const Box& box() const { return box_; }
  const Tensor& weight() const;
  Sum& gradient();

  // For the optimizer: the rank's chunk, without padding.
  struct Shard {
    Tensor weight, exp_avg, exp_avg_sq;
  };
  const std::string& name() const { return name_; }
  const Box& shard_box() const { return shard_box_; }
  bool is_replicated_over_tp() const { return split_ == Split::none; }
  Shard shard() const;
  Tensor shard_gradient();
  void finish_update();

 private:
  friend class ParameterGroup;

  Tensor unpadded(const Tensor& chunk) const { return chunk.view(0, shard_box_.extent); }
  void load(const HostTensor& whole);

  Rank& rank_;
  std::string name_;
  Split split_;
  Box box_;
  Box shard_box_;
  Shape chunk_shape_;

  Shard padded_;
  Tensor working_chunk_;
  std::optional<Sum> chunk_gradient_;
  Tensor gathered_;
  std::optional<Sum> box_gradient_;
};

// The weights of one block, which FSDP gathers, frees and reduces together.
class ParameterGroup {
 public:
  ParameterGroup(Rank& rank, std::string name) : rank_(rank), name_(std::move(name)) {}

  Parameter& declare(const std::string& name, const Shape& shape, Split split);
  std::deque<Parameter>& all() { return parameters_; }

  // Copies this rank's chunks to its device.
  void load(const Weights& weights);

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
    std::vector<std::pair<Parameter*, Tensor>> chunks;
  };

  Rank& rank_;
  std::string name_;
  std::deque<Parameter> parameters_;
  int holds_ = 0;
  std::optional<InFlight> gathering_;
  std::optional<Reduced> reducing_;
};

}  // namespace parity
