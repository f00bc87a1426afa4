#include "reference/row.h"

namespace parity::reference {
namespace {

// Patches are counted along an image's rows, and a patch's values by channel, row and column.
Array cut_into_patches(const Workload& workload, const Batch& batch, Index row) {
  const VisionConfig& vision = workload.model.vision;
  const Index images = workload.data.images_per_row;
  const Index side = vision.patch_size;
  const Index across = vision.image_size / side;
  const Shape stored{images, 3, across, side, across, side};

  Array patches = Array::zeros({images * vision.patches(), vision.values_per_patch()});
  for (Index i = 0; i < stored.elements(); ++i) {
    const Shape at = position_of(i, stored);
    const Index patch = (at[0] * across + at[2]) * across + at[4];
    const Index value = (at[1] * side + at[3]) * side + at[5];
    patches.values[patch * vision.values_per_patch() + value] =
        batch.pixel_values[row * stored.elements() + i];
  }
  return patches;
}

}  // namespace

Row row_of(const Workload& workload, const Batch& batch, Index index,
           std::optional<int> training_step) {
  const ModelConfig& model = workload.model;
  Row row{index, training_step, {}, {}, {}, {}, cut_into_patches(workload, batch, index)};
  Index document = 0;
  Index next_patch = 0;
  const auto append = [&](Index token, Index label, Index patch) {
    row.tokens.push_back(token);
    row.labels.push_back(label);
    row.documents.push_back(document);
    row.patches.push_back(patch);
  };

  for (Index at = index * batch.seq_len; at < (index + 1) * batch.seq_len; ++at) {
    if (!batch.position_ids.empty() && batch.position_ids[at] == 0) ++document;
    if (model.family != Family::llava || batch.input_ids[at] != model.vision.image_token_id) {
      append(batch.input_ids[at], batch.labels[at], kNoToken);
      continue;
    }
    if (!row.labels.empty()) row.labels.back() = kIgnoredLabel;  // an image is not predicted
    for (Index i = 0; i < model.vision.patches(); ++i)
      append(kNoToken, kIgnoredLabel, next_patch++);
  }
  while (row.length() < workload.data.positions()) append(kNoToken, kIgnoredLabel, kNoToken);
  return row;
}

}  // namespace parity::reference
