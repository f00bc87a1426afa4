#pragma once

#include "parallel/model/modules.h"

namespace parity {

// SwiGLU. Each of the n tensor-parallel ranks holds F/n of the hidden units.
class Mlp {
 public:
  struct Saved {
    Tensor x, gate, up, hidden, dy, dgate, dup;
  };

  Mlp(const Scope& scope, const ModelConfig& sizes);

  Tensor forward(const Tensor& x, Saved& saved);
  Tensor input_gradient(const Tensor& dy, Saved& saved);
  void weight_gradient(const Saved& saved);

 private:
  Rank& rank_;
  TensorParallel& tp_;
  std::string name_;
  Linear gate_proj_, up_proj_, down_proj_;
};

}  // namespace parity
