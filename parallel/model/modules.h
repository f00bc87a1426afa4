#pragma once

#include "parallel/parameters.h"

// The two modules with weights that blocks are made of. Neither communicates: a product over a
// split dimension is added to a Sum, which the block then reduces where it can be seen.
namespace parity {

// y = x Wᵀ, with W [outputs, inputs].
class Linear {
 public:
  Linear(Rank& rank, ParameterGroup& group, std::string name, const Shape& shape, Split split);

  Tensor forward(const Tensor& x);
  void add_forward(const Tensor& x, Sum& y);
  Tensor input_gradient(const Tensor& dy);
  void add_input_gradient(const Tensor& dy, Sum& dx);
  void weight_gradient(const Tensor& dy, const Tensor& x);

 private:
  Rank& rank_;
  std::string name_;
  Parameter& w_;
};

class RmsNorm {
 public:
  struct Saved {
    Tensor x, inverse_rms, dy;
  };

  RmsNorm(Rank& rank, ParameterGroup& group, std::string name, const ModelConfig& model);

  Tensor forward(const Tensor& x, Saved& saved);
  Tensor input_gradient(const Tensor& dy, Saved& saved);
  void weight_gradient(const Saved& saved);

 private:
  Rank& rank_;
  std::string name_;
  Parameter& w_;
  double eps_;
};

}  // namespace parity
