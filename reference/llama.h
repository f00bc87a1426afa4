#pragma once

#include <string>
#include <vector>

#include "scenarios/seed.h"

// The model on one device, as pure functions. `dtype` is the working precision: fp64, fp32, or
// bf16 emulated by rounding each operation's output.
namespace parity::reference {

// The last block's name. Its output is each token's loss.
inline constexpr const char* kTokenLosses = "token_losses";

struct BlockOutput {
  std::string name;
  Array value;     // [rows, positions, width]; the token losses are [rows, positions]
  Array gradient;  // empty after a forward pass alone
};

struct Evaluation {
  double loss_sum = 0;              // over the tokens that have a label
  std::vector<BlockOutput> blocks;  // in the order of the forward pass
  NamedArrays gradients;            // of loss_sum / label count
};

// Block outputs take far more memory than the rest, and only a checked step needs them.
enum class Keep : std::uint8_t { totals, block_outputs };

Evaluation forward(const ModelConfig& model, const NamedArrays& weights, const Batch& batch,
                   Dtype dtype, Keep keep);

Evaluation gradients(const ModelConfig& model, const NamedArrays& weights, const Batch& batch,
                     Dtype dtype, Keep keep);

}  // namespace parity::reference
