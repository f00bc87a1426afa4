#include "parallel/model/microbatch.h"

namespace parity {
namespace {

constexpr Index kNone = -1;

}  // namespace

Microbatch::Microbatch(Rank& rank, const Workload& workload, const Sequence& sequence,
                       const Batch& batch, Index first, Range rows,
                       std::optional<int> validation_batch)
    : rank_(rank),
      workload_(workload),
      sequence_(sequence),
      rows_(rows),
      validation_batch_(validation_batch) {
  const Index per_row = std::ssize(batch.pixel_values) / batch.rows;
  pixels_ = std::span(batch.pixel_values).subspan(first * per_row, rows.size * per_row);
  for (Index row = first; row < first + rows.size; ++row) add_row(batch, row);
}

void Microbatch::add_row(const Batch& batch, Index row) {
  const ModelConfig& model = workload_.model;
  const Index length = sequence_.length();
  const Index start = std::ssize(tokens_);
  tokens_.resize(start + length, kNone);
  labels_.resize(start + length, kIgnoredLabel);
  patch_indices_.resize(start + length, kNone);
  document_starts_.resize(start + length, 0);

  const auto is_image = [&](Index i) {
    return model.family == Family::llava && i < batch.seq_len &&
           batch.input_ids[row * batch.seq_len + i] == model.vision.image_token_id;
  };
  Index next_patch = start / length * workload_.data.images_per_row * model.vision.patches();
  Index at = start;
  for (Index i = 0; i < batch.seq_len; ++i) {
    const Index given = row * batch.seq_len + i;
    if (!batch.position_ids.empty() && batch.position_ids[given] == 0)
      document_starts_.at(at) = at - start;
    if (is_image(i)) {
      for (Index patch = 0; patch < model.vision.patches(); ++patch)
        patch_indices_.at(at++) = next_patch++;
      continue;
    }
    if (!is_image(i + 1)) labels_.at(at) = batch.labels[given];
    tokens_.at(at++) = batch.input_ids[given];
  }
  for (at = start + 1; at < start + length; ++at) {
    document_starts_[at] = std::max(document_starts_[at], document_starts_[at - 1]);
  }
}

// EAGLE learns from the base model, not from labels, at every position that has a next one.
Index Microbatch::loss_terms() const {
  const Index length = sequence_.length();
  if (workload_.model.family == Family::eagle)
    return rows_.size * sequence_.inside().count_below(length - 1);
  Index count = 0;
  for (const Index position : sequence_.inside().list()) {
    for (Index row = 0; row < rows_.size; ++row)
      count += labels_[row * length + position] == kIgnoredLabel ? 0 : 1;
  }
  return count;
}

Tensor Microbatch::upload(const std::vector<Index>& by_position, const Positions& at) const {
  std::vector<Index> values;
  for (Index row = 0; row < rows_.size; ++row) {
    for (const Range& run : at.runs()) {
      const auto begin = by_position.begin() + row * sequence_.length() + run.begin;
      values.insert(values.end(), begin, begin + run.size);
    }
  }
  return rank_.upload(values, {rows_.size, at.size()});
}

Tensor Microbatch::patches() const {
  const VisionConfig& vision = workload_.model.vision;
  const Index size = vision.image_size;
  const Index side = vision.patch_size;
  const Shape images{rows_.size * workload_.data.images_per_row, 3, size, size};
  Array patches{
      {rows_.size, workload_.data.images_per_row * vision.patches(), vision.values_per_patch()},
      {}};
  for (Index i = 0; i < images[0] * vision.patches(); ++i) {
    const Shape at = position_of(i, {images[0], size / side, size / side});
    const Box patch{images, {at[0], 0, at[1] * side, at[2] * side}, {1, 3, side, side}};
    for_each_run(patch, [&](Index first, Index /*local*/, Index length) {
      const auto line = pixels_.subspan(first, length);
      patches.values.insert(patches.values.end(), line.begin(), line.end());
    });
  }
  return rank_.upload(narrow(patches, rank_.working()));
}

Tensor Microbatch::visible(const Positions& keys) const {
  Tensor& ranges = visible_[keys];
  if (ranges) return ranges;
  const std::vector<Index> queries = sequence_.inside().list();
  std::vector<Index> bounds;
  for (Index row = 0; row < rows_.size; ++row) {
    for (const Index query : queries) {
      bounds.push_back(keys.count_below(document_starts_[row * sequence_.length() + query]));
      bounds.push_back(keys.count_below(query + 1));
    }
  }
  ranges = rank_.upload(bounds, {rows_.size, std::ssize(queries), 2});
  return ranges;
}

}  // namespace parity
