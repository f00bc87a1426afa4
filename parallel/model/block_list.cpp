#include "parallel/model/block_list.h"

#include <fmt/core.h>

#include "parallel/model/eagle.h"
#include "parallel/model/llama.h"
#include "parallel/model/llava.h"
#include "parallel/model/vocabulary.h"

namespace parity {

BlockList::BlockList(const ModelConfig& model, const Layout& layout) {
  if (model.family == Family::llava) {
    blocks_.push_back({"vision_tower.patch_embedding", make_patch_embedding});
    add_layers("vision_tower", model.vision.num_hidden_layers, make_encoder_layer);
    blocks_.push_back({"multi_modal_projector", make_projector});
  }
  blocks_.push_back({"model.embed_tokens",
                     model.family == Family::llava ? make_merged_embedding : make_embedding});
  const Index first_layer = std::ssize(blocks_);
  add_layers("model", model.num_hidden_layers, make_decoder_layer);
  blocks_.push_back({"model.norm", make_final_norm});
  if (model.family == Family::eagle) {
    blocks_.push_back({"eagle_inputs", make_draft_inputs});
    blocks_.push_back({"eagle", make_draft});
  }
  blocks_.push_back({"lm_head", make_head});
  blocks_.push_back(
      {"token_losses", model.family == Family::eagle ? make_draft_losses : make_token_losses});

  for (int stage = 0; stage < layout.stages(); ++stage) {
    const Index begin = stage == 0 ? 0 : stages_.back().end();
    const Index end =
        stage + 1 == layout.stages()
            ? std::ssize(blocks_)
            : first_layer + layout.layers_of_stage(stage, model.num_hidden_layers).end();
    stages_.push_back({begin, end - begin});
  }

  const std::vector<WeightSpec> weights = weights_of(model);
  const std::string& first = std::ranges::find(weights, false, &WeightSpec::frozen)->name;
  while (!lies_in(first, blocks_.at(first_trained_).name)) ++first_trained_;
}

void BlockList::add_layers(std::string_view scope, Index count, BlockMaker make) {
  for (Index i = 0; i < count; ++i)
    blocks_.push_back({fmt::format("{}.layers.{}", scope, i), make});
}

std::unique_ptr<Block> BlockList::make_block(const ModelContext& context, Index place) const {
  return blocks_.at(place).make(context, blocks_.at(place).name);
}

int BlockList::first_trained_stage() const {
  const auto is_before = [&](const Range& blocks) { return blocks.end() <= first_trained_; };
  return static_cast<int>(std::ranges::count_if(stages_, is_before));
}

}  // namespace parity
