#include "parallel/model/vocabulary.h"

#include <utility>

#include "parallel/model/modules.h"

namespace parity {
namespace {

Shape table_shape(const ModelConfig& model) { return {model.vocab_size, model.hidden_size}; }

class Embedding final : public Block {
 public:
  Embedding(const ModelContext& context, std::string name)
      : Block(context, std::move(name), hidden_states(context)),
        embedding_(scope(decoder()), context.workload.model) {}

  Tensor forward(const Tensor& /*x*/, const Microbatch& microbatch, std::any& saved) override {
    return embedding_.forward(microbatch, saved.emplace<TokenEmbedding::Saved>());
  }
  Tensor input_gradient(const Tensor& dy, const Microbatch& /*microbatch*/,
                        std::any& saved) override {
    embedding_.keep_gradient(dy, std::any_cast<TokenEmbedding::Saved&>(saved));
    return {};
  }
  void weight_gradient(const std::any& saved) override {
    embedding_.weight_gradient(std::any_cast<const TokenEmbedding::Saved&>(saved));
  }

 private:
  TokenEmbedding embedding_;
};

Output logits_of(const ModelContext& context) {
  const ModelConfig& model = context.workload.model;
  const Shape each = model.family == Family::eagle ? Shape{1 + kDraftSteps, model.vocab_size}
                                                   : Shape{model.vocab_size};
  const Box all = residual_stream(context, each).box;
  return {context.rank.working(),
          all.narrowed(all.global.dimensions() - 1, context.rank.tp().share(model.vocab_size)),
          context.decoder.inside()};
}

class Head final : public Block {
 public:
  Head(const ModelContext& context, std::string name)
      : Block(context, std::move(name), logits_of(context)),
        projection_(scope(decoder()),
                    parameters().declare(context.workload.model.head_weight(),
                                         table_shape(context.workload.model), Split::rows)) {}

  Tensor forward(const Tensor& x, const Microbatch& /*microbatch*/, std::any& saved) override {
    const auto [all_x, logits] =
        decoder().tp().gather_and_multiply({name(), Flow::forward}, x, {projection_.forward()});
    saved = Saved{all_x};
    return logits[0];
  }

  Tensor input_gradient(const Tensor& dy, const Microbatch& /*microbatch*/,
                        std::any& saved) override {
    std::any_cast<Saved&>(saved).dy = dy;
    return decoder().tp().multiply_and_reduce({name(), Flow::backward},
                                              {{dy, projection_.backward()}});
  }

  void weight_gradient(const std::any& saved) override {
    const auto& [x, dy] = std::any_cast<const Saved&>(saved);
    projection_.weight_gradient(dy, x);
  }

 private:
  struct Saved {
    Tensor x, dy;
  };

  Linear projection_;
};

class TokenLosses final : public Block {
 public:
  TokenLosses(const ModelContext& context, std::string name)
      : Block(context, std::move(name), token_losses(context)),
        first_token_(rank().tp().share(context.workload.model.vocab_size).begin) {}

  // loss = log Σ exp(logit − max) − (logit[label] − max)
  Tensor forward(const Tensor& logits, const Microbatch& microbatch, std::any& saved) override {
    const Tensor labels = microbatch.labels();
    const auto [max, sum_exp, label_logit] =
        softmax_statistics(rank(), name(), logits, labels, first_token_);
    rank().all_reduce({name(), "all_reduce_label_logit"}, rank().tp(), label_logit, Reduction::sum,
                      Role::statistic);
    saved = Saved{logits, labels, max, sum_exp};
    Tensor losses = rank().empty_like(max);
    rank().launch({name(), "forward"}, kernel::TokenLosses{labels, sum_exp, label_logit, losses});
    return losses;
  }

  Tensor input_gradient(const Tensor& dy, const Microbatch& /*microbatch*/,
                        std::any& saved) override {
    const auto [logits, labels, max, sum_exp] = std::any_cast<Saved>(std::exchange(saved, {}));
    Tensor dlogits = rank().empty_like(logits);
    rank().launch(
        {name(), "input_gradient"},
        kernel::CrossEntropyGradient{dy, logits, labels, max, sum_exp, dlogits, first_token_});
    return dlogits;
  }

  void weight_gradient(const std::any& /*saved*/) override {}

 private:
  struct Saved {
    Tensor logits, labels, max, sum_exp;
  };

  Index first_token_;
};

}  // namespace

TokenEmbedding::TokenEmbedding(const Scope& scope, const ModelConfig& model)
    : rank_(scope.rank),
      tp_(scope.sequence.tp()),
      name_(scope.name),
      table_(
          scope.parameters.declare("model.embed_tokens.weight", table_shape(model), Split::rows)),
      pad_token_(model.pad_token_id.value_or(-1)) {}

// One rank has each token's row, and the others add zeros.
Tensor TokenEmbedding::forward(const Microbatch& microbatch, Saved& saved) {
  saved.tokens = microbatch.tokens();
  const Shape& tokens = saved.tokens.shape();
  const Tensor own =
      rank_.empty(rank_.working(), {tokens[0], tokens[1], table_.weight().columns()});
  rank_.launch({name_, "forward"},
               kernel::Embedding{table_.weight(), saved.tokens, own, first_token()});
  return tp_.reduce({name_, Flow::forward}, own);
}

void TokenEmbedding::keep_gradient(const Tensor& dy, Saved& saved) {
  saved.dy = tp_.gather({name_, Flow::backward}, dy);
}

void TokenEmbedding::weight_gradient(const Saved& saved) {
  if (table_.is_frozen()) return;
  const Site site{name_, "weight_gradient"};
  launch_terms(rank_, site,
               kernel::EmbeddingGradient{saved.dy, saved.tokens, table_.gradient().partial(name_),
                                         first_token(), pad_token_});
}

SoftmaxStatistics softmax_statistics(Rank& rank, std::string_view module, const Tensor& logits,
                                     const Tensor& labels, Index first_token) {
  const auto per_vector = [&] { return rank.empty(rank.master(), labels.shape()); };
  const Tensor max = per_vector();
  rank.launch({module, "max"}, kernel::RowMax{logits, max});
  rank.all_reduce({module, "all_reduce_max"}, rank.tp(), max, Reduction::max, Role::statistic);

  const Tensor sum_exp = empty_partial(rank, max.dtype(), max.shape());
  const Tensor label_logit = per_vector();
  launch_terms(rank, {module, "sums"},
               kernel::SoftmaxSums{logits, labels, max, sum_exp, label_logit, first_token});
  rank.all_reduce({module, "all_reduce_sum_exp"}, rank.tp(), sum_exp, Reduction::sum,
                  Role::statistic);
  return {max, total_of(rank, module, sum_exp, max.dtype(), max.shape()), label_logit};
}

Output token_losses(const ModelContext& context) {
  return {context.rank.master(), residual_stream(context, {}).box, context.decoder.inside()};
}

std::unique_ptr<Block> make_embedding(const ModelContext& context, std::string name) {
  return std::make_unique<Embedding>(context, std::move(name));
}

std::unique_ptr<Block> make_head(const ModelContext& context, std::string name) {
  return std::make_unique<Head>(context, std::move(name));
}

std::unique_ptr<Block> make_token_losses(const ModelContext& context, std::string name) {
  return std::make_unique<TokenLosses>(context, std::move(name));
}

}  // namespace parity
