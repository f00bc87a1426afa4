#include "parallel/model/eagle.h"

#include <cmath>
#include <stdexcept>
#include <utility>

#include "parallel/model/layer.h"
#include "parallel/model/vocabulary.h"
#include "parallel/sequence/slices.h"

namespace parity {
namespace {

Output vectors_of(const ModelContext& context, Index slots) {
  return residual_stream(context, {slots, context.workload.model.hidden_size});
}

// Step t predicts from position q only where it has t positions before it, and one after it.
bool drafts(Index t, Index q, Index length) { return t <= q && q + 1 < length; }

class DraftInputs final : public Block {
 public:
  enum Slot : std::uint8_t { hidden, next_embedding, next_hidden };

  DraftInputs(const ModelContext& context, std::string name)
      : Block(context, std::move(name), vectors_of(context, 3)),
        embedding_(scope(decoder()), context.workload.model) {}

  Tensor forward(const Tensor& x, const Microbatch& microbatch, std::any& /*saved*/) override {
    TokenEmbedding::Saved unused;
    const Tensor embedded = embedding_.forward(microbatch, unused);
    return in_slots(rank(), {name(), "join"},
                    {x, decoder().shifted({name(), "shift_tokens"}, embedded, -1),
                     decoder().shifted({name(), "shift_hidden"}, x, -1)});
  }
  Tensor input_gradient(const Tensor& /*dy*/, const Microbatch& /*microbatch*/,
                        std::any& /*saved*/) override {
    throw std::logic_error("the base model is frozen");
  }
  void weight_gradient(const std::any& /*saved*/) override {}

 private:
  TokenEmbedding embedding_;
};

class Draft final : public Block {
 public:
  Draft(const ModelContext& context, std::string name)
      : Draft(context, std::move(name), context.workload.model) {}

  Tensor forward(const Tensor& x, const Microbatch& microbatch, std::any& saved) override {
    auto& steps = saved.emplace<Steps>();
    const auto input = [&](Index slot) { return slot_of(rank(), {name(), "take_input"}, x, slot); };
    const Tensor embedded = input(DraftInputs::next_embedding);
    Tensor previous = input(DraftInputs::hidden);
    std::vector<Tensor> y{input(DraftInputs::next_hidden)};
    for (int t = 0; t < kDraftSteps; ++t) {
      Step& step = steps[t];
      const Tensor hidden = t == 0 ? previous : decoder().shifted({name(), "shift"}, previous, 1);
      step.joined = in_slots(rank(), {name(), "join"}, {embedded, hidden})
                        .reshaped(hidden.shape().with_columns(2 * hidden.columns()));
      previous =
          layer_.forward(multiply(rank(), step.joined, fc_.forward()), microbatch, step.layer,
                         t == 0 ? Attention::KeyBlocks() : steps[t - 1].layer.keys());
      y.push_back(norm_.forward(previous, step.norm));
    }
    return in_slots(rank(), {name(), "join_outputs"}, y);
  }

  Tensor input_gradient(const Tensor& dy, const Microbatch& microbatch, std::any& saved) override {
    auto& steps = std::any_cast<Steps&>(saved);
    const Shape halves = dy.shape().with(2, 2);
    for (int t = kDraftSteps - 1; t >= 0; --t) {
      Step& step = steps[t];
      Tensor doutput =
          norm_.input_gradient(slot_of(rank(), {name(), "take_gradient"}, dy, 1 + t), step.norm);
      if (t + 1 < kDraftSteps) {
        const Tensor djoined = multiply(rank(), steps[t + 1].dfc, fc_.backward()).reshaped(halves);
        const Tensor dhidden = slot_of(rank(), {name(), "join_gradient"}, djoined, 1);
        doutput = rank().add({name(), "add_gradient"}, doutput,
                             decoder().shifted({name(), "shift_gradient"}, dhidden, -1));
      }
      step.dfc = layer_.input_gradient(doutput, microbatch, step.layer);
    }
    return {};
  }

  void weight_gradient(const std::any& saved) override {
    for (const Step& step : std::any_cast<const Steps&>(saved)) {
      norm_.weight_gradient(step.norm);
      layer_.weight_gradient(step.layer);
      fc_.weight_gradient(step.dfc, step.joined);
    }
  }

 private:
  struct Step {
    Tensor joined, dfc;
    Layer::Saved layer;
    RmsNorm::Saved norm;
  };
  using Steps = std::array<Step, kDraftSteps>;

  Draft(const ModelContext& context, std::string name, const ModelConfig& model)
      : Block(context, std::move(name), vectors_of(context, 1 + kDraftSteps)),
        fc_(scope(decoder()) / "fc", {model.hidden_size, 2 * model.hidden_size},
            decoder().tp().split_outside()),
        layer_(scope(decoder()) / "layers.0", model, context.workload.seed,
               [this](const Microbatch& microbatch, const KeySet& keys) {
                 return kernel::AttentionMask{microbatch.visible(keys.positions), bias(keys)};
               }),
        norm_(scope(decoder()) / "norm", model) {}

  // This rank's rows of the whole sequence's mask, in the query's dtype. In step t, q sees
  // k ≤ q − t in block 0, and only k = q − t + j in block j.
  Tensor bias(const KeySet& keys) {
    Tensor& made = biases_[keys];
    if (made) return made;
    const Positions& queries = decoder().inside();
    const Shape shape{queries.size(), keys.positions.size()};
    made = rank().feed_numbers({name(), "bias"}, rank().working(), shape, [&] {
      std::vector<double> mask;
      for (const Index q : queries.list()) {
        for (const Index k : keys.positions.list()) {
          const bool sees = keys.block == 0 ? k <= q - keys.pass : k == q - keys.pass + keys.block;
          mask.push_back(sees && drafts(keys.pass, q, decoder().length()) ? 0 : -HUGE_VAL);
        }
      }
      return mask;
    });
    return made;
  }

  Linear fc_;
  Layer layer_;
  RmsNorm norm_;
  std::map<KeySet, Tensor> biases_;
};

class DraftLosses final : public Block {
 public:
  DraftLosses(const ModelContext& context, std::string name)
      : Block(context, std::move(name), token_losses(context)) {}

  Tensor forward(const Tensor& logits, const Microbatch& microbatch, std::any& saved) override {
    const Shape vectors = logits.shape().without_columns();
    const Tensor no_labels = rank().feed_indices({name(), "no_labels"}, vectors, [&] {
      return std::vector<Index>(vectors.elements(), kIgnoredLabel);
    });
    const SoftmaxStatistics softmax = softmax_statistics(rank(), name(), logits, no_labels, 0);
    const Tensor weights = rank().feed_numbers({name(), "weights"}, rank().master(), vectors,
                                               [&] { return weights_for(vectors[0]); });
    const Shape tokens = output().shape(microbatch.rows());
    const kernel::SoftCrossEntropy own{logits, softmax.max, softmax.sum_exp, weights,
                                       empty_partial(rank(), output().dtype, tokens)};
    launch_terms(rank(), {name(), "forward"}, own);
    saved = own;
    rank().all_reduce({name(), "all_reduce"}, rank().tp(), own.losses, Reduction::sum,
                      Role::statistic);
    return total_of(rank(), name(), own.losses, output().dtype, tokens);
  }

  Tensor input_gradient(const Tensor& dy, const Microbatch& /*microbatch*/,
                        std::any& saved) override {
    const auto kept = std::any_cast<kernel::SoftCrossEntropy>(std::exchange(saved, {}));
    Tensor dlogits = rank().empty_like(kept.logits);
    rank().launch({name(), "input_gradient"},
                  kernel::SoftCrossEntropyGradient{dy, kept.logits, kept.max, kept.sum_exp,
                                                   kept.weights, dlogits});
    return dlogits;
  }

  void weight_gradient(const std::any& /*saved*/) override {}

 private:
  std::vector<double> weights_for(Index rows) const {
    std::vector<double> weights;
    for (Index row = 0; row < rows; ++row) {
      for (const Index q : decoder().inside().list()) {
        weights.push_back(0);  // the base model's slot
        for (int t = 0; t < kDraftSteps; ++t) {
          weights.push_back(drafts(t, q, decoder().length()) ? std::pow(kDraftDecay, t) : 0);
        }
      }
    }
    return weights;
  }
};

}  // namespace

std::unique_ptr<Block> make_draft_inputs(const ModelContext& context, std::string name) {
  return std::make_unique<DraftInputs>(context, std::move(name));
}

std::unique_ptr<Block> make_draft(const ModelContext& context, std::string name) {
  return std::make_unique<Draft>(context, std::move(name));
}

std::unique_ptr<Block> make_draft_losses(const ModelContext& context, std::string name) {
  return std::make_unique<DraftLosses>(context, std::move(name));
}

}  // namespace parity
