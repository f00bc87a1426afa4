#pragma once

#include "parallel/model/block.h"

namespace parity {

// A model as a list of blocks, before any rank has built one.
class BlockList {
 public:
  BlockList(const ModelConfig& model, const Layout& layout);

  std::unique_ptr<Block> make_block(const ModelContext& context, Index place) const;

  // The first and last stages also take the blocks before and after the decoder's layers.
  Range blocks_of_stage(int stage) const { return stages_.at(stage); }

  // No gradient is needed before the first weight that is trained.
  Index first_trained_block() const { return first_trained_; }
  int first_trained_stage() const;

 private:
  struct Entry {
    std::string name;
    BlockMaker make;
  };

  void add_layers(std::string_view scope, Index count, BlockMaker make);

  std::vector<Entry> blocks_;
  std::vector<Range> stages_;
  Index first_trained_ = 0;
};

}  // namespace parity
