#pragma once

#include "parallel/model/block.h"

// The blocks that EAGLE puts after a frozen Llama's final norm.
namespace parity {

// At q: the base model's hidden state there, the embedding of token q + 1, and the hidden state at
// q + 1.
std::unique_ptr<Block> make_draft_inputs(const ModelContext& context, std::string name);

// At q, ready for the head: the base model's hidden state at q + 1, then that of each draft step.
std::unique_ptr<Block> make_draft(const ModelContext& context, std::string name);

// At q: Σ 0.9ᵗ · the cross-entropy of step t against the base model, for t ≤ q ≤ S − 2.
std::unique_ptr<Block> make_draft_losses(const ModelContext& context, std::string name);

}  // namespace parity
