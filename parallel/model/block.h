#pragma once

#include <any>

#include "parallel/parameters.h"

namespace parity {

// Some rows of a batch, on the device.
struct Microbatch {
  Range rows;     // within the global batch
  Tensor tokens;  // int64 [rows, positions]
  Tensor labels;
};

// A model is a sequence of blocks, and a pipeline stage is a run of them. A block keeps what its
// later passes need of one microbatch in `saved`, which belongs to the caller.
class Block {
 public:
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  virtual ~Block() = default;

  const std::string& name() const { return name_; }
  ParameterGroup& parameters() { return parameters_; }

  // What this rank holds of the output for these rows. Its gradient is alike. Stages size their
  // transfers by this alone.
  Box output_box(Range rows) const { return output_box_.narrowed(0, rows); }
  Dtype output_dtype() const { return output_dtype_; }

  // The first block gets no x, and returns no input gradient.
  virtual Tensor forward(const Tensor& x, const Microbatch& microbatch, std::any& saved) = 0;
  virtual Tensor input_gradient(const Tensor& dy, std::any& saved) = 0;

  // After input_gradient(). Needs no weights.
  virtual void weight_gradient(const std::any& saved) = 0;

 protected:
  // `output` spans all the rows of the global batch.
  Block(Rank& rank, std::string name, Dtype output_dtype, const Box& output)
      : rank_(rank),
        name_(std::move(name)),
        parameters_(rank, name_),
        output_dtype_(output_dtype),
        output_box_(output) {}

  Rank& rank() const { return rank_; }

 private:
  Rank& rank_;
  std::string name_;
  ParameterGroup parameters_;
  Dtype output_dtype_;
  Box output_box_;
};

// The residual stream [rows, positions, hidden], of which every tensor-parallel rank has a copy.
inline Box hidden_states(const Workload& workload) {
  return Box::whole(
      {workload.data.global_batch, workload.data.seq_len, workload.model.hidden_size});
}

}  // namespace parity
