#pragma once

#include "parallel/model/attention.h"
#include "parallel/model/modules.h"
#include "parallel/model/rope.h"

namespace parity {

// Grouped-query attention with RoPE. Each tensor-parallel rank holds whole heads.
class SelfAttention {
 public:
  struct Saved {
    Attention::Saved attention;
    Tensor x, heads, dy, dq, dk, dv;
  };

  SelfAttention(const Scope& scope, const ModelConfig& sizes, std::uint64_t seed, MaskRule rule);

  // `earlier` are the keys of an unrolled layer's earlier passes, whose backward passes come later.
  Tensor forward(const Tensor& x, const Microbatch& microbatch, Attention::KeyBlocks earlier,
                 Saved& saved);
  Tensor input_gradient(const Tensor& dy, const Microbatch& microbatch, Saved& saved);
  void weight_gradient(const Saved& saved);

 private:
  Tensor by_head(const Tensor& x) const;

  TensorParallel& tp_;
  std::string name_;
  Index head_dim_;
  Linear q_proj_, k_proj_, v_proj_, o_proj_;
  Rope rope_;
  Attention attention_;
};

}  // namespace parity
