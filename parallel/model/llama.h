#pragma once

#include "parallel/model/block.h"

// A Llama as blocks: the embedding, the layers, the final norm, the head and the token losses.
namespace parity::llama {

// The layers are dealt out evenly. The first and last stages also take the blocks beyond them.
Range blocks_of_stage(const ModelConfig& model, int stage, int stages);

// Makes no device call: a block only takes memory when its parameters are loaded.
std::unique_ptr<Block> make_block(Rank& rank, const Workload& workload, Index place);

}  // namespace parity::llama
