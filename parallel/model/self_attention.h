#pragma once

#include "parallel/model/modules.h"

namespace parity {

// Causal grouped-query attention with RoPE. Each tensor-parallel rank holds whole heads.
class SelfAttention {
 public:
  struct Saved {
    Tensor x;
    kernel::Attention attention;
    Tensor heads, dy, dq, dk, dv;
  };

  SelfAttention(Rank& rank, ParameterGroup& group, std::string name, const ModelConfig& model);

  Tensor forward(const Tensor& x, Saved& saved);
  Tensor input_gradient(const Tensor& dy, Saved& saved);
  void weight_gradient(const Saved& saved);

 private:
  enum class Turn : std::uint8_t { forward, back };

  Tensor rope(std::string_view operation, const Tensor& x, Turn turn);
  void make_rope_tables(Index positions);
  Tensor by_head(const Tensor& x) const;

  Rank& rank_;
  std::string name_;
  Index head_dim_;
  double rope_theta_;
  Linear q_proj_, k_proj_, v_proj_, o_proj_;
  Tensor cos_, sin_;  // made at first use
};

}  // namespace parity
