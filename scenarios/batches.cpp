#include "scenarios/batches.h"

#include <cmath>

#include <fmt/core.h>

#include "core/error.h"
#include "core/random.h"
#include "scenarios/token_file.h"

namespace parity {
namespace {

constexpr int kValidationBatches = 2;
constexpr double kDocumentsPerRow = 3;

// Each token has four successors, with odds 0.6, 0.25, 0.1 and 0.05.
Index next_token(const Random& successors, Index vocab, Index token, double draw) {
  constexpr std::array kCumulativeOdds{0.6, 0.85, 0.95, 1.0};
  const Index choice = std::ranges::lower_bound(kCumulativeOdds, draw) - kCumulativeOdds.begin();
  return successors.below(vocab, token * std::ssize(kCumulativeOdds) + choice);
}

class DrawnBatches final : public BatchSource {
 public:
  explicit DrawnBatches(const Workload& workload)
      : seed_(workload.seed), model_(workload.model), data_(workload.data) {
    if (!data_.tokens) return;
    read_tokens(*data_.tokens, workload.training.steps);
    check_tokens(*data_.tokens, workload.training.steps);
  }

  Batch train(int step, Range rows) const override {
    return make({"train", step, kValidationBatches + step - 1}, rows);
  }
  Batch validation(int index, Range rows) const override {
    return make({"validation", index, index}, rows);
  }
  int validation_batches() const override { return kValidationBatches; }

 private:
  struct Which {
    std::string split;
    int index;
    Index place_in_file;  // validation comes first, so that it does not move with the steps
  };

  // seq_len + 1 tokens: each is the label of the one before it.
  struct Text {
    std::vector<Index> tokens;
    Index ignored_labels = 0;
  };

  void read_tokens(const Path& path, int steps) {
    const Index needed = (kValidationBatches + steps) * data_.global_batch * data_.seq_len + 1;
    file_tokens_ = read_token_file(path, needed, model_.vocab_size);
    if (std::ssize(file_tokens_) == needed) return;
    throw InputError(
        {path.string(),
         fmt::format(
             "the file has {} tokens, but ({} training + {} validation batches) × {} rows × "
             "{} positions + 1 = {} are needed",
             file_tokens_.size(), steps, kValidationBatches, data_.global_batch, data_.seq_len,
             needed),
         "lower training.steps, global_batch or seq_len, or use a longer file"});
  }

  void check_tokens(const Path& path, int steps) const {
    const Index placeholder = model_.vision.image_token_id;
    const auto taken = std::ranges::find(file_tokens_, placeholder);
    if (model_.family == Family::llava &&
        (taken != file_tokens_.end() || data_.eos_token_id == placeholder)) {
      throw InputError(
          {path.string(),
           fmt::format("the text uses the token {}, which is the placeholder of an image",
                       placeholder),
           "set model.image_token_id to an id that the file does not have"});
    }
    if (!data_.packed || model_.family == Family::eagle) return;
    for (int place = 0; place < kValidationBatches + steps; ++place) {
      const Range rows{0, data_.global_batch};
      const int step = place - kValidationBatches + 1;
      const Which which =
          step > 0 ? Which{"train", step, place} : Which{"validation", place, place};
      if (make(which, rows).label_count() > 0) continue;
      throw InputError(
          {path.string(),
           fmt::format("batch {} of the file has only ends of documents, so it has no loss",
                       place + 1),
           "check data.eos_token_id"});
    }
  }

  // Each row ignores a random prefix of its labels: unequal counts tell a mean over tokens from a
  // mean of means.
  Text walk(const Random& random, Index row) const {
    const Random successors(seed_, "successors");
    Index draw = row * (data_.seq_len + 2);
    Text text{.ignored_labels = random.below(3 * data_.seq_len / 4, draw++)};
    text.tokens.push_back(random.below(model_.vocab_size, draw++));
    for (Index position = 0; position < data_.seq_len; ++position) {
      text.tokens.push_back(
          next_token(successors, model_.vocab_size, text.tokens.back(), random.uniform(draw++)));
    }
    return text;
  }

  Text text_of(const Which& which, Index row) const {
    if (!data_.tokens) return walk({seed_, which.split, which.index}, row);
    const auto first =
        file_tokens_.begin() + (which.place_in_file * data_.global_batch + row) * data_.seq_len;
    return {{first, first + data_.seq_len + 1}};
  }

  // Rows have from the most images down to none, in turn, so that they
  // differ in length. None comes last, where it would take a row's only certain label.
  void place_images(const Which& which, Index row, std::vector<Index>& tokens) const {
    const Index placeholder = model_.vision.image_token_id;
    const Index most = data_.images_per_row;
    std::ranges::replace(tokens, placeholder, (placeholder + 1) % model_.vocab_size);
    const Random random(seed_, which.split + " images", which.index);
    const Index span = (data_.seq_len - 1) / most;
    for (Index i = 0; i < most - row % (most + 1); ++i) {
      tokens[i * span + random.below(span, row * most + i)] = placeholder;
    }
  }

  void add_pixels(const Which& which, Index row, Batch& batch) const {
    const Random random(seed_, which.split + " pixels", which.index);
    const Index values =
        data_.images_per_row * model_.vision.patches() * model_.vision.values_per_patch();
    for (Index i = row * values; i < (row + 1) * values; ++i) {
      batch.pixel_values.push_back(static_cast<float>(std::sqrt(12.0) * (random.uniform(i) - 0.5)));
    }
  }

  // A document's last token has nothing to predict.
  void add_documents(const Which& which, Index row, Batch& batch) const {
    const Random random(seed_, which.split + " documents", which.index);
    const Index length = data_.seq_len;
    const double odds = std::min(0.25, (kDocumentsPerRow - 1) / static_cast<double>(length));
    Index position = 0;
    for (Index i = 0; i < length; ++i) {
      const Index at = std::ssize(batch.position_ids);
      batch.position_ids.push_back(position++);
      const bool ends = data_.tokens ? batch.input_ids[at] == data_.eos_token_id
                                     : i + 1 < length && random.uniform(row * length + i) < odds;
      if (!ends) continue;
      position = 0;
      batch.labels[at] = kIgnoredLabel;
    }
  }

  Batch make(const Which& which, Range rows) const {
    Batch batch{.rows = rows.size, .seq_len = data_.seq_len};
    for (Index row = rows.begin; row < rows.end(); ++row) {
      auto [tokens, ignored] = text_of(which, row);
      if (data_.unlabelled_rows.contains(row)) ignored = data_.seq_len;
      if (data_.images_per_row > 0) {
        place_images(which, row, tokens);
        add_pixels(which, row, batch);
      }
      batch.input_ids.insert(batch.input_ids.end(), tokens.begin(), tokens.end() - 1);
      batch.labels.insert(batch.labels.end(), ignored, kIgnoredLabel);
      batch.labels.insert(batch.labels.end(), tokens.begin() + 1 + ignored, tokens.end());
      if (data_.packed) add_documents(which, row, batch);
    }
    return batch;
  }

  std::uint64_t seed_;
  ModelConfig model_;
  DataConfig data_;
  std::vector<std::int32_t> file_tokens_;
};

}  // namespace

Index Batch::label_count() const {
  return std::ssize(labels) - std::ranges::count(labels, kIgnoredLabel);
}

std::unique_ptr<const BatchSource> draw_batches(const Workload& workload) {
  return std::make_unique<DrawnBatches>(workload);
}

}  // namespace parity
