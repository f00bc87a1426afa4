#include "scenarios/seed.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/random.h"

namespace parity {
namespace {

class MarkovBatches final : public BatchSource {
 public:
  explicit MarkovBatches(const Workload& workload)
      : seed_(workload.seed),
        vocab_(workload.model.vocab_size),
        seq_len_(workload.data.seq_len),
        successors_(seed_, "successors") {}

  Batch train(int step, Range rows) const override { return walk({seed_, "train", step}, rows); }
  Batch validation(int index, Range rows) const override {
    return walk({seed_, "validation", index}, rows);
  }
  int validation_batches() const override { return 2; }

 private:
  // Each token has four successors, with odds 0.6, 0.25, 0.1 and 0.05.
  Index next_token(Index token, double draw) const {
    constexpr std::array kCumulativeOdds{0.6, 0.85, 0.95, 1.0};
    const Index choice = std::ranges::lower_bound(kCumulativeOdds, draw) - kCumulativeOdds.begin();
    return successors_.below(vocab_, token * std::ssize(kCumulativeOdds) + choice);
  }

  Batch walk(const Random& random, Range rows) const {
    Batch batch{.rows = rows.size, .seq_len = seq_len_};
    for (Index row = rows.begin; row < rows.end(); ++row) {
      Index draw = row * (seq_len_ + 2);
      const Index ignored = random.below(3 * seq_len_ / 4, draw++);
      Index token = random.below(vocab_, draw++);
      for (Index position = 0; position < seq_len_; ++position) {
        batch.input_ids.push_back(token);
        token = next_token(token, random.uniform(draw++));
        batch.labels.push_back(position < ignored ? kIgnoredLabel : token);
      }
    }
    return batch;
  }

  std::uint64_t seed_;
  Index vocab_;
  Index seq_len_;
  Random successors_;
};

}  // namespace

Index Batch::label_count() const {
  return std::ssize(labels) - std::ranges::count(labels, kIgnoredLabel);
}

Weights draw_weights(const Workload& workload) {
  Weights weights;
  for (const auto& [name, shape] : weights_of(workload.model)) {
    const Random random(workload.seed, name);
    // An embedding's output is one row of it, not a sum.
    const Index fan_in = name == "model.embed_tokens.weight" ? 1 : shape.columns();
    const double deviation = 1 / std::sqrt(static_cast<double>(fan_in));
    HostTensor& weight = weights[name] = HostTensor::zeros(Dtype::fp32, shape);
    Index element = 0;
    for (float& value : weight.as<float>()) {
      value = static_cast<float>(shape.dimensions() == 1 ? 0.5 + random.uniform(element)
                                                         : deviation * random.normal(element));
      ++element;
    }
  }
  return weights;
}

std::unique_ptr<const BatchSource> draw_batches(const Workload& workload) {
  return std::make_unique<MarkovBatches>(workload);
}

}  // namespace parity
