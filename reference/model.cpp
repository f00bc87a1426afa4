#include "reference/model.h"

#include <numeric>
#include <utility>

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

// The whole model, on some rows one after another.
template <class P>
class Evaluator {
 public:
  // `outputs` receives those of the blocks, unless it is empty.
  Evaluator(const Workload& workload, WeightTable<P>& w, std::vector<BlockOutput>& outputs)
      : blocks_(blocks_of(workload, w)), outputs_(outputs) {
    const std::vector<WeightSpec> weights = weights_of(workload.model);
    const std::string& first_trained = std::ranges::find(weights, false, &WeightSpec::frozen)->name;
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      if (lies_in(first_trained, blocks_[i]->name)) first_trained_ = i;
    }
  }

  void make_room_for_outputs(Index rows, bool trains) const {
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const Shape shape = blocks_[i]->shape.with_front(rows);
      outputs_.push_back({blocks_[i]->name, Array::zeros(shape),
                          trains && i >= first_trained_ ? Array::zeros(shape) : Array()});
    }
  }

  // Gives the input of each block, and then the token losses.
  std::vector<Matrix<P>> forward(const Row& row) {
    std::vector<Matrix<P>> x(1);
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      x.push_back(blocks_[i]->forward(x.back(), row));
      keep(i, &BlockOutput::value, row, x.back());
    }
    return x;
  }

  // The loss is the mean over all the terms of the batch, not of this row.
  void backward(const std::vector<Matrix<P>>& x, const Row& row, Index loss_terms,
                double loss_scale) {
    Matrix<P> dy = Matrix<P>::Constant(
        row.length(), 1, static_cast<Scalar<P>>(loss_scale) / static_cast<Scalar<P>>(loss_terms));
    for (std::size_t i = blocks_.size(); i-- > first_trained_;) {
      keep(i, &BlockOutput::gradient, row, dy);
      dy = blocks_[i]->backward(dy, x[i], row);
    }
  }

 private:
  void keep(std::size_t block, Array BlockOutput::* field, const Row& row,
            const Matrix<P>& matrix) {
    if (outputs_.empty()) return;
    Array& array = outputs_[block].*field;
    std::copy_n(matrix.data(), matrix.size(), array.values.begin() + row.index * matrix.size());
  }

  Blocks<P> blocks_;
  std::size_t first_trained_ = 0;
  std::vector<BlockOutput>& outputs_;
};

// The weights in the working dtype. Those that are in it already are not copied.
template <class P>
class WorkingWeights {
 public:
  WorkingWeights(const NamedArrays& weights, const Disturbance& disturb, ThreadPool& pool)
      : weights_(weights), copies_(weights.size()), values_(weights.size()) {
    pool.for_each(std::ssize(weights), [&](Index i) {
      const auto& [name, weight] = *std::next(weights.begin(), i);
      if constexpr (std::is_same_v<Scalar<P>, double>) {
        values_[i] = weight.values.data();
        if (!disturb) return;
      }
      copies_[i] = copy_of(name, weight.values, disturb);
      values_[i] = copies_[i].data();
    });
  }

  WeightTable<P> table(bool trains, ThreadPool& pool) const {
    WeightTable<P> table;
    auto values = values_.begin();
    for (const auto& [name, weight] : weights_)
      table.add(name, weight.shape, *values++, trains, pool);
    return table;
  }

 private:
  static Matrix<P> copy_of(const std::string& name, std::span<const double> weight,
                           const Disturbance& disturb) {
    constexpr Index kAtOnce = 4096;
    Matrix<P> copy(1, std::ssize(weight));
    for (Index first = 0; first < copy.size(); first += kAtOnce) {
      const Index count = std::min(kAtOnce, copy.size() - first);
      std::vector<double> part(&weight[first], &weight[first] + count);
      if (disturb) disturb(name, first, part);
      std::ranges::copy(part, &copy(0, first));
    }
    return name.ends_with(kRouterBias) ? std::move(copy) : P::round(std::move(copy));
  }

  const NamedArrays& weights_;
  std::vector<Matrix<P>> copies_;
  std::vector<const Scalar<P>*> values_;
};

// Empties the tables as it goes, to keep the peak of memory low.
template <class P>
NamedArrays sum_of_gradients(const ModelConfig& model, std::vector<WeightTable<P>>& tables,
                             double loss_scale, ThreadPool& pool) {
  std::vector<WeightSpec> trained = weights_of(model);
  std::erase_if(trained, [](const WeightSpec& weight) { return weight.frozen; });
  NamedArrays gradients;
  for (const WeightSpec& weight : trained) gradients[weight.name] = {};
  pool.for_each(std::ssize(trained), [&](Index n) {
    const WeightSpec& weight = trained[n];
    auto whole = as_matrix(gradients.at(weight.name) = Array::zeros(weight.shape));
    std::vector<Weight<P>> sums = std::exchange(tables.front().stack(weight.name), {});
    for (Index i = 0; i < std::ssize(sums); ++i) {
      Matrix<P>& sum = sums[i].gradient;
      for (WeightTable<P>& table : std::span(tables).subspan(1))
        sum += table.stack(weight.name)[i].gradient;
      whole.middleRows(i * sum.rows(), sum.rows()) = sum.template cast<double>() / loss_scale;
    }
  });
  return gradients;
}

template <class P>
Evaluation evaluate(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                    std::optional<int> training_step, const Options& options, ThreadPool& pool) {
  Evaluation result;
  Routing routing(workload, batch.rows, options.routes);
  routing.tip = options.tip;
  routing.balancing = workload.training.balancing_loss;
  routing.balancing_weight = workload.training.balancing_weight * options.loss_scale;
  std::vector<Row> rows;
  for (Index i = 0; i < batch.rows; ++i) {
    rows.push_back(row_of(workload, batch, i, training_step));
    rows.back().routing = &routing;
    result.loss_terms += loss_terms_of(rows.back(), workload.model.family);
  }
  const Index parts = parts_of(workload);
  auto working = std::make_unique<WorkingWeights<P>>(weights, options.disturb, pool);
  std::vector<WeightTable<P>> tables(parts);
  pool.for_each(
      parts, [&](Index part) { tables[part] = working->table(training_step.has_value(), pool); });
  if (options.keep == Keep::block_outputs) {
    Evaluator<P>(workload, tables.front(), result.blocks)
        .make_room_for_outputs(batch.rows, training_step.has_value());
  }

  std::vector<double> losses(batch.rows);
  const auto pass_over_rows = [&](bool trains) {
    pool.for_each(parts, [&](Index part) {
      Evaluator<P> model(workload, tables[part], result.blocks);
      const Range own = chunk(batch.rows, parts, part);
      for (const Row& row : std::span(rows).subspan(own.begin, own.size)) {
        const std::vector<Matrix<P>> x = model.forward(row);
        losses[row.index] = x.back().sum();
        if (trains) model.backward(x, row, result.loss_terms, options.loss_scale);
      }
    });
  };
  // That loss needs the choices of all the rows before the first backward pass.
  if (training_step && routing.balancing == Balancing::batch) pass_over_rows(false);
  pass_over_rows(training_step.has_value());
  working.reset();

  const auto sum = [](const auto& x) { return std::accumulate(x.begin(), x.end(), 0.0); };
  result.loss_sum = sum(losses);
  result.balancing_loss = workload.training.balancing_weight * sum(routing.balancing_losses);
  result.routes = std::move(routing.by_router);
  if (training_step)
    result.gradients = sum_of_gradients(workload.model, tables, options.loss_scale, pool);
  return result;
}

Evaluation evaluate_in_precision(const Workload& workload, const NamedArrays& weights,
                                 const Batch& batch, std::optional<int> training_step,
                                 const Options& options, ThreadPool& pool) {
  return with_precision(options.precision, [&]<class P>(P /*precision*/) {
    return evaluate<P>(workload, weights, batch, training_step, options, pool);
  });
}

bool has_overflowed(const Evaluation& result) {
  return std::ranges::any_of(
      result.gradients, [](const auto& named) { return !as_matrix(named.second).allFinite(); });
}

}  // namespace

Index parts_of(const Workload& workload) {
  constexpr Index kTokensWorthACopy = 1024;
  const DataConfig& data = workload.data;
  return data.global_batch > 1 && data.global_batch * data.positions() >= kTokensWorthACopy ? 2 : 1;
}

Evaluation forward(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                   const Options& options, ThreadPool& pool) {
  return evaluate_in_precision(workload, weights, batch, std::nullopt, options, pool);
}

Evaluation gradients(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                     int step, const Options& options, ThreadPool& pool) {
  Evaluation result = evaluate_in_precision(workload, weights, batch, step, options, pool);
  if (options.loss_scale <= 1 || !std::isfinite(result.loss_sum) || !has_overflowed(result))
    return result;
  Options halved = options;
  halved.loss_scale /= 2;
  result = {};
  result = gradients(workload, weights, batch, step, halved, pool);
  const auto rescale = [](Array& gradient) {
    for (double& value : gradient.values) value *= 2;
  };
  for (BlockOutput& block : result.blocks) rescale(block.gradient);
  for (auto& [router, routes] : result.routes) rescale(routes.balancing_gradient);
  return result;
}

bool overflows(const Workload& workload, const NamedArrays& weights, const Batch& batch, int step,
               const Options& options, ThreadPool& pool) {
  return has_overflowed(evaluate_in_precision(workload, weights, batch, step, options, pool));
}

}  // namespace parity::reference
