#include "parallel/model/llava.h"

#include "parallel/model/layer.h"
#include "parallel/model/vocabulary.h"

namespace parity {
namespace {

// [rows, images · patches, width]. A context-parallel rank only learns the gradient that comes
// through its own positions.
Output patch_states(const ModelContext& context, Index width) {
  const Workload& workload = context.workload;
  const Index patches = workload.data.images_per_row * workload.model.vision.patches();
  const Axis& cp = context.rank.cp();
  return {context.rank.working(), Box::whole({workload.data.global_batch, patches, width}),
          Positions::all(patches), cp.index, cp.size()};
}

Output encoder_states(const ModelContext& context) {
  return patch_states(context, context.workload.model.vision.hidden_size);
}

class PatchEmbedding final : public Block {
 public:
  PatchEmbedding(const ModelContext& context, std::string name)
      : Block(context, std::move(name), encoder_states(context)),
        projection_(scope(context.encoder),
                    {context.workload.model.vision.hidden_size,
                     context.workload.model.vision.values_per_patch()},
                    Split::none) {}

  Tensor forward(const Tensor& /*x*/, const Microbatch& microbatch, std::any& saved) override {
    const Saved& kept = saved.emplace<Saved>(microbatch.patches());
    return multiply(rank(), kept.patches, projection_.forward());
  }
  Tensor input_gradient(const Tensor& dy, const Microbatch& /*microbatch*/,
                        std::any& saved) override {
    std::any_cast<Saved&>(saved).dy = dy;
    return {};
  }
  void weight_gradient(const std::any& saved) override {
    const auto& [patches, dy] = std::any_cast<const Saved&>(saved);
    projection_.weight_gradient(dy, patches);
  }

 private:
  struct Saved {
    Tensor patches, dy;
  };

  Linear projection_;
};

kernel::AttentionMask unmasked(const Microbatch& /*microbatch*/, const KeySet& /*keys*/) {
  return {};
}

// Each image is a sequence of its own.
class EncoderLayer final : public Block {
 public:
  EncoderLayer(const ModelContext& context, std::string name)
      : Block(context, std::move(name), encoder_states(context)),
        patches_(context.encoder.length()),
        layer_(scope(context.encoder), context.workload.model.encoder(), context.workload.seed,
               unmasked) {}

  Tensor forward(const Tensor& x, const Microbatch& microbatch, std::any& saved) override {
    return layer_.forward(by_image(x), microbatch, saved.emplace<Layer::Saved>())
        .reshaped(x.shape());
  }
  Tensor input_gradient(const Tensor& dy, const Microbatch& microbatch, std::any& saved) override {
    return layer_.input_gradient(by_image(dy), microbatch, std::any_cast<Layer::Saved&>(saved))
        .reshaped(dy.shape());
  }
  void weight_gradient(const std::any& saved) override {
    layer_.weight_gradient(std::any_cast<const Layer::Saved&>(saved));
  }

 private:
  Tensor by_image(const Tensor& x) const {
    return x.reshaped({x.rows() / patches_, patches_, x.columns()});
  }

  Index patches_;
  Layer layer_;
};

// y = linear_2(gelu(linear_1(x))), with the hidden units split over the tensor-parallel ranks.
class Projector final : public Block {
 public:
  Projector(const ModelContext& context, std::string name)
      : Projector(context, std::move(name), context.workload.model) {}

  Tensor forward(const Tensor& x, const Microbatch& /*microbatch*/, std::any& saved) override {
    const Tensor linear = multiply(rank(), x, linear_1_.forward());
    const Saved& kept = saved.emplace<Saved>(x, linear, rank().empty_like(linear));
    rank().launch({name(), "gelu"}, kernel::Gelu{linear, kept.hidden});
    return tp_.multiply_and_reduce({name(), Flow::forward}, {{kept.hidden, linear_2_.forward()}});
  }

  Tensor input_gradient(const Tensor& dy, const Microbatch& /*microbatch*/,
                        std::any& saved) override {
    auto& kept = std::any_cast<Saved&>(saved);
    kept.dy = dy;
    kept.dlinear = rank().empty_like(kept.linear);
    const Tensor dhidden = multiply(rank(), dy, linear_2_.backward());
    rank().launch({name(), "gelu_gradient"},
                  kernel::GeluGradient{dhidden, kept.linear, kept.dlinear});
    return tp_.multiply_and_reduce({name(), Flow::backward},
                                   {{kept.dlinear, linear_1_.backward()}});
  }

  void weight_gradient(const std::any& saved) override {
    const auto& kept = std::any_cast<const Saved&>(saved);
    linear_2_.weight_gradient(kept.dy, kept.hidden);
    linear_1_.weight_gradient(kept.dlinear, kept.x);
  }

 private:
  struct Saved {
    Tensor x, linear, hidden, dy, dlinear;
  };

  Projector(const ModelContext& context, std::string name, const ModelConfig& model)
      : Block(context, std::move(name), patch_states(context, model.hidden_size)),
        tp_(context.encoder.tp()),
        linear_1_(scope(context.encoder) / "linear_1",
                  {model.hidden_size, model.vision.hidden_size}, Split::rows),
        linear_2_(scope(context.encoder) / "linear_2", {model.hidden_size, model.hidden_size},
                  Split::columns) {}

  TensorParallel& tp_;
  Linear linear_1_, linear_2_;
};

// The projected patches are a second table to look up in.
class MergedEmbedding final : public Block {
 public:
  MergedEmbedding(const ModelContext& context, std::string name)
      : Block(context, std::move(name), hidden_states(context)),
        patches_(patch_states(context, context.workload.model.hidden_size)),
        text_(scope(decoder()), context.workload.model) {}

  Tensor forward(const Tensor& projected, const Microbatch& microbatch, std::any& saved) override {
    const Tensor text = text_.forward(microbatch, saved.emplace<TokenEmbedding::Saved>());
    const Tensor images = rank().empty_like(text);
    rank().launch({name(), "place_patches"},
                  kernel::Embedding{as_table(projected),
                                    microbatch.patch_indices(decoder().outside()), images});
    return rank().add({name(), "merge"}, text, images);
  }

  Tensor input_gradient(const Tensor& dy, const Microbatch& microbatch, std::any& saved) override {
    auto& kept = std::any_cast<TokenEmbedding::Saved&>(saved);
    text_.keep_gradient(dy, kept);
    const Tensor dprojected = rank().filled({name(), "zero_patches"}, rank().master(),
                                            patches_.shape(microbatch.rows()), 0);
    rank().launch({name(), "place_patches_gradient"},
                  kernel::EmbeddingGradient{kept.dy, microbatch.patch_indices(decoder().inside()),
                                            as_table(dprojected)});
    if (rank().is_exact()) give_to_one_rank(dprojected);
    return rank().cast({name(), "round_patches_gradient"}, dprojected, dy.dtype());
  }

  void weight_gradient(const std::any& saved) override {
    text_.weight_gradient(std::any_cast<const TokenEmbedding::Saved&>(saved));
  }

 private:
  static Tensor as_table(const Tensor& x) { return x.reshaped({x.rows(), x.columns()}); }

  // The encoder's backward pass rounds, so its results on parts of a gradient do not add up to the
  // bits of that on the whole. Each patch has one position, and the other ranks add zeros.
  void give_to_one_rank(const Tensor& gradient) {
    rank().all_reduce({name(), "all_reduce_patches_gradient"}, rank().cp(), gradient,
                      Reduction::sum, Role::statistic);
    if (rank().cp().index > 0) rank().launch({name(), "yield_patches"}, kernel::Fill{gradient, 0});
  }

  Output patches_;
  TokenEmbedding text_;
};

}  // namespace

std::unique_ptr<Block> make_patch_embedding(const ModelContext& context, std::string name) {
  return std::make_unique<PatchEmbedding>(context, std::move(name));
}

std::unique_ptr<Block> make_encoder_layer(const ModelContext& context, std::string name) {
  return std::make_unique<EncoderLayer>(context, std::move(name));
}

std::unique_ptr<Block> make_projector(const ModelContext& context, std::string name) {
  return std::make_unique<Projector>(context, std::move(name));
}

std::unique_ptr<Block> make_merged_embedding(const ModelContext& context, std::string name) {
  return std::make_unique<MergedEmbedding>(context, std::move(name));
}

}  // namespace parity
