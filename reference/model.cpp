#include "reference/model.h"

#include "reference/eagle.h"
#include "reference/llava.h"

namespace parity::reference {
namespace {

template <class P>
Blocks<P> blocks_of(const Workload& workload, WeightTable<P>& w) {
  const ModelConfig& model = workload.model;
  Blocks<P> blocks;
  if (model.family == Family::llava) {
    blocks.push_back(std::make_unique<PatchEmbedding<P>>(workload, w));
    for (Index i = 0; i < model.vision.num_hidden_layers; ++i) {
      blocks.push_back(std::make_unique<EncoderLayer<P>>(workload, i, w));
    }
    blocks.push_back(std::make_unique<Projector<P>>(workload, w));
    blocks.push_back(std::make_unique<MergedEmbedding<P>>(workload, w));
  } else {
    blocks.push_back(std::make_unique<TokenEmbedding<P>>(workload, w));
  }
  for (Index i = 0; i < model.num_hidden_layers; ++i) {
    blocks.push_back(std::make_unique<DecoderLayer<P>>(workload, i, w));
  }
  blocks.push_back(std::make_unique<FinalNorm<P>>(workload, w));
  if (model.family == Family::eagle) {
    blocks.push_back(std::make_unique<DraftInputs<P>>(workload, w));
    blocks.push_back(std::make_unique<Draft<P>>(workload, w));
    blocks.push_back(std::make_unique<Head<P>>(model, blocks.back()->shape, w));
    blocks.push_back(std::make_unique<DraftLosses<P>>(workload.data.positions()));
  } else {
    blocks.push_back(std::make_unique<Head<P>>(model, blocks.back()->shape, w));
    blocks.push_back(std::make_unique<TokenLosses<P>>(workload.data.positions()));
  }
  return blocks;
}

Index loss_terms_of(const Row& row, Family family) {
  return row.length() -
         (family == Family::eagle ? 1 : std::ranges::count(row.labels, kIgnoredLabel));
}

// The whole model on one row at a time.
template <class P>
class Evaluator {
 public:
  Evaluator(const Workload& workload, const NamedArrays& weights, Keep keep)
      : workload_(workload), keep_(keep), w_(weights), blocks_(blocks_of(workload, w_)) {
    std::ranges::copy_if(weights_of(workload.model), std::back_inserter(trained_),
                         [](const WeightSpec& weight) { return !weight.frozen; });
    if (keep == Keep::totals) return;
    for (const auto& block : blocks_) result_.blocks.push_back({block->name});
  }

  Evaluation run(const Batch& batch, std::optional<int> training_step) && {
    std::vector<Row> rows;
    for (Index i = 0; i < batch.rows; ++i) {
      rows.push_back(row_of(workload_, batch, i, training_step));
      result_.loss_terms += loss_terms_of(rows.back(), workload_.model.family);
    }
    for (const Row& row : rows) {
      const std::vector<Matrix<P>> x = forward(row);
      if (training_step) backward(x, row);
    }
    if (!training_step) return std::move(result_);
    for (const WeightSpec& weight : trained_) {
      Array& gradient = result_.gradients[weight.name] = Array::zeros(weight.shape);
      as_matrix(gradient) = w_.at(weight.name).gradient.template cast<double>();
    }
    return std::move(result_);
  }

 private:
  // Gives the input of each block, and then the token losses.
  std::vector<Matrix<P>> forward(const Row& row) {
    std::vector<Matrix<P>> x(1);
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      x.push_back(blocks_[i]->forward(x.back(), row));
      keep(i, &BlockOutput::value, row, x.back());
    }
    result_.loss_sum += x.back().sum();
    return x;
  }

  // The loss is the mean over all the terms of the batch, not of this row.
  void backward(const std::vector<Matrix<P>>& x, const Row& row) {
    Matrix<P> dy =
        Matrix<P>::Constant(row.length(), 1, 1 / static_cast<Scalar<P>>(result_.loss_terms));
    for (std::size_t i = blocks_.size(); i-- > 0;) {
      keep(i, &BlockOutput::gradient, row, dy);
      dy = blocks_[i]->backward(dy, x[i], row);
      if (lies_in(trained_.front().name, blocks_[i]->name)) return;
    }
  }

  void keep(std::size_t block, Array BlockOutput::* field, const Row& row,
            const Matrix<P>& matrix) {
    if (keep_ == Keep::totals) return;
    Array& array = result_.blocks[block].*field;
    if (row.index == 0)
      array = Array::zeros(blocks_[block]->shape.with_front(workload_.data.global_batch));
    std::copy_n(matrix.data(), matrix.size(), array.values.begin() + row.index * matrix.size());
  }

  const Workload& workload_;
  Keep keep_;
  WeightTable<P> w_;
  Blocks<P> blocks_;
  std::vector<WeightSpec> trained_;
  Evaluation result_;
};

Evaluation evaluate(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                    std::optional<int> training_step, Dtype dtype, Keep keep) {
  return with_precision(dtype, [&]<class P>(P /*precision*/) {
    return Evaluator<P>(workload, weights, keep).run(batch, training_step);
  });
}

}  // namespace

Evaluation forward(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                   Dtype dtype, Keep keep) {
  return evaluate(workload, weights, batch, std::nullopt, dtype, keep);
}

Evaluation gradients(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                     int step, Dtype dtype, Keep keep) {
  return evaluate(workload, weights, batch, step, dtype, keep);
}

}  // namespace parity::reference
