#include "parallel/model/vocabulary.h"

#include <utility>

#include "parallel/model/modules.h"

namespace parity {
namespace {

Shape table_shape(const ModelConfig& model) { return {model.vocab_size, model.hidden_size}; }

class Embedding final : public Block {
 public:
  Embedding(Rank& rank, const Workload& workload)
      : Block(rank, "model.embed_tokens", rank.working(), hidden_states(workload)),
        table_(parameters().declare(name() + ".weight", table_shape(workload.model), Split::rows)),
        pad_token_(workload.model.pad_token_id.value_or(-1)) {}

  Tensor forward(const Tensor& /*x*/, const Microbatch& microbatch, std::any& saved) override {
    saved = Saved{microbatch.tokens};
    Tensor y = rank().empty(output_dtype(), output_box(microbatch.rows).extent);
    rank().launch({name(), "forward"},
                  kernel::Embedding{table_.weight(), microbatch.tokens, y, first_token()});
    // One rank has each token's row, and the others add zeros.
    rank().all_reduce({name(), "all_reduce"}, rank().tp(), y, Reduction::sum);
    return y;
  }

  Tensor input_gradient(const Tensor& dy, std::any& saved) override {
    std::any_cast<Saved&>(saved).dy = dy;
    return {};
  }

  void weight_gradient(const std::any& saved) override {
    const auto& [tokens, dy] = std::any_cast<const Saved&>(saved);
    const Site site{name(), "weight_gradient"};
    rank().launch(site, kernel::EmbeddingGradient{dy, tokens, table_.gradient().running(site),
                                                  first_token(), pad_token_});
  }

 private:
  struct Saved {
    Tensor tokens, dy;
  };

  Index first_token() const { return table_.box().offset[0]; }

  Parameter& table_;
  Index pad_token_;
};

Box logits_box(const Workload& workload, const Axis& tp) {
  const Index vocab = workload.model.vocab_size;
  return Box::whole(hidden_states(workload).global.with_columns(vocab))
      .narrowed(2, tp.share(vocab));
}

class Head final : public Block {
 public:
  Head(Rank& rank, const Workload& workload)
      : Block(rank, "lm_head", rank.working(), logits_box(workload, rank.tp())),
        projection_(rank, parameters(), name(), table_shape(workload.model), Split::rows) {}

  Tensor forward(const Tensor& x, const Microbatch& /*microbatch*/, std::any& saved) override {
    saved = Saved{x};
    return projection_.forward(x);
  }

  Tensor input_gradient(const Tensor& dy, std::any& saved) override {
    auto& kept = std::any_cast<Saved&>(saved);
    kept.dy = dy;
    Sum dx(rank(), dy.dtype(), kept.x.shape());
    projection_.add_input_gradient(dy, dx);
    return dx.all_reduce({name(), "all_reduce_gradient"}, rank().tp());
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
  TokenLosses(Rank& rank, const Workload& workload)
      : Block(rank, "token_losses", rank.master(),
              Box::whole({workload.data.global_batch, workload.data.seq_len})),
        first_token_(rank.tp().share(workload.model.vocab_size).begin) {}

  // loss = log Σ exp(logit − max) − (logit[label] − max)
  Tensor forward(const Tensor& logits, const Microbatch& microbatch, std::any& saved) override {
    const Axis& tp = rank().tp();
    const Tensor& labels = microbatch.labels;
    const auto per_token = [&] { return rank().empty(output_dtype(), labels.shape()); };

    const Tensor max = per_token();
    rank().launch({name(), "max"}, kernel::RowMax{logits, max});
    rank().all_reduce({name(), "all_reduce_max"}, tp, max, Reduction::max);

    const kernel::SoftmaxSums local{logits, labels, max, per_token(), per_token(), first_token_};
    rank().launch({name(), "sums"}, local);
    Sum exponentials(rank(), output_dtype(), labels.shape());
    exponentials.add({name(), "sums"}, local.sum_exp);
    const Tensor sum_exp = exponentials.all_reduce({name(), "all_reduce_sum_exp"}, tp);
    rank().all_reduce({name(), "all_reduce_label_logit"}, tp, local.label_logit, Reduction::sum);

    saved = Saved{logits, labels, max, sum_exp};
    Tensor losses = per_token();
    rank().launch({name(), "forward"},
                  kernel::TokenLosses{labels, sum_exp, local.label_logit, losses});
    return losses;
  }

  Tensor input_gradient(const Tensor& dy, std::any& saved) override {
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

std::unique_ptr<Block> make_embedding(Rank& rank, const Workload& workload) {
  return std::make_unique<Embedding>(rank, workload);
}

std::unique_ptr<Block> make_head(Rank& rank, const Workload& workload) {
  return std::make_unique<Head>(rank, workload);
}

std::unique_ptr<Block> make_token_losses(Rank& rank, const Workload& workload) {
  return std::make_unique<TokenLosses>(rank, workload);
}

}  // namespace parity
