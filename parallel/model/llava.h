#pragma once

#include "parallel/model/block.h"

// The blocks that LLaVA puts before a Llama's layers. Images are short, so only TP divides the
// encoder's work: every context-parallel rank encodes all the images of its rows.
namespace parity {

std::unique_ptr<Block> make_patch_embedding(const ModelContext& context, std::string name);
std::unique_ptr<Block> make_encoder_layer(const ModelContext& context, std::string name);
std::unique_ptr<Block> make_projector(const ModelContext& context, std::string name);

// The tokens' embeddings, with the projected patches where their placeholders were.
std::unique_ptr<Block> make_merged_embedding(const ModelContext& context, std::string name);

}  // namespace parity
