#pragma once

#include "parallel/model/block.h"

// The blocks in which each tensor-parallel rank holds a range of the vocabulary.
namespace parity {

std::unique_ptr<Block> make_embedding(Rank& rank, const Workload& workload);

// Gives the logits of this rank's range.
std::unique_ptr<Block> make_head(Rank& rank, const Workload& workload);

// Gives each token's cross-entropy without ever gathering the logits.
std::unique_ptr<Block> make_token_losses(Rank& rank, const Workload& workload);

}  // namespace parity
