#pragma once

#include "parallel/model/block.h"

// The blocks of a Llama between its embedding and its head.
namespace parity {

std::unique_ptr<Block> make_decoder_layer(const ModelContext& context, std::string name);
std::unique_ptr<Block> make_final_norm(const ModelContext& context, std::string name);

}  // namespace parity
