#pragma once

#include "parallel/model/block.h"

// The two modules with weights that blocks are made of. Neither communicates.
namespace parity {

// y = x Wᵀ, with W [outputs, inputs].
class Linear {
 public:
  Linear(const Scope& scope, const Shape& shape, Split split)
      : Linear(scope, scope.declare_weight(shape, split)) {}
  Linear(const Scope& scope, Parameter& weight)
      : name_(scope.name), w_(weight), tokens_in_term_(scope.sequence.chunk()) {}

  // The factors that turn x into y, and dy into dx.
  Factor forward() const { return {{name_, "forward"}, w_.weight(), true, w_.chunk()}; }
  Factor backward() const { return {{name_, "input_gradient"}, w_.weight(), false, w_.chunk()}; }

  void weight_gradient(const Tensor& dy, const Tensor& x);

 private:
  std::string name_;
  Parameter& w_;
  Index tokens_in_term_;
};

class RmsNorm {
 public:
  struct Saved {
    Tensor x, inverse_rms, dy;
  };

  RmsNorm(const Scope& scope, const ModelConfig& sizes);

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
