#pragma once

#include "parallel/model/block.h"

// The parts in which each tensor-parallel rank holds a range of the vocabulary.
namespace parity {

// A lookup in the token embedding, for the block that `scope` names.
class TokenEmbedding {
 public:
  struct Saved {
    Tensor tokens;
    Tensor dy;  // inside
  };

  TokenEmbedding(const Scope& scope, const ModelConfig& model);

  Tensor forward(const Microbatch& microbatch, Saved& saved);
  void keep_gradient(const Tensor& dy, Saved& saved);
  void weight_gradient(const Saved& saved);

 private:
  Index first_token() const { return table_.box().offset[0]; }

  Rank& rank_;
  TensorParallel& tp_;
  std::string name_;
  Parameter& table_;
  Index pad_token_;
};

// For each vector of logits, over the whole vocabulary, without ever gathering it.
struct SoftmaxStatistics {
  Tensor max;
  Tensor sum_exp;      // Σ exp(logit − max)
  Tensor label_logit;  // logit[label] − max on the rank that has the label, and else 0
};
SoftmaxStatistics softmax_statistics(Rank& rank, std::string_view module, const Tensor& logits,
                                     const Tensor& labels, Index first_token);

// What a rank holds of the last block's output: each token's loss.
Output token_losses(const ModelContext& context);

std::unique_ptr<Block> make_embedding(const ModelContext& context, std::string name);

// Gives the logits of this rank's range, for each vector of its input.
std::unique_ptr<Block> make_head(const ModelContext& context, std::string name);

// Gives each token's cross-entropy.
std::unique_ptr<Block> make_token_losses(const ModelContext& context, std::string name);

}  // namespace parity
