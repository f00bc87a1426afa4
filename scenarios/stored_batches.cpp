#include "scenarios/stored_batches.h"

#include <cmath>

#include <fmt/core.h>

#include "core/error.h"

namespace parity {
namespace {

struct Field {
  std::string name;
  Dtype dtype;
  Shape shape;
};

std::vector<Field> fields_of(const std::string& split, Index batches, const DataConfig& data,
                             const ModelConfig& model) {
  if (batches == 0) return {};
  const Shape tokens{batches, data.global_batch, data.seq_len};
  std::vector<Field> fields{{split + ".input_ids", Dtype::int64, tokens},
                            {split + ".labels", Dtype::int64, tokens}};
  if (data.packed) fields.push_back({split + ".position_ids", Dtype::int64, tokens});
  if (model.family == Family::llava) {
    const Index size = model.vision.image_size;
    fields.push_back({split + ".pixel_values",
                      Dtype::fp32,
                      {batches, data.global_batch, data.images_per_row, 3, size, size}});
  }
  return fields;
}

// Calls visit(suffix, vector) for each member of a batch.
void for_each_member(auto& batch, auto visit) {
  visit(".input_ids", batch.input_ids);
  visit(".labels", batch.labels);
  visit(".position_ids", batch.position_ids);
  visit(".pixel_values", batch.pixel_values);
}

}  // namespace

StoredBatches::StoredBatches(SafetensorsFile file, ModelConfig model)
    : file_(std::move(file)), model_(std::move(model)) {
  const auto& entries = file_.entries();
  const Shape tokens = entry("train.input_ids").shape;
  if (tokens.dimensions() != 3 || tokens.elements() == 0 || tokens[2] < 2) {
    reject(fmt::format("train.input_ids is {}", to_string(tokens)));
  }
  counts_ = {
      file_.path(), {tokens[1], tokens[2], entries.contains("train.position_ids")}, tokens[0]};
  if (model_.family == Family::llava) {
    if (!entries.contains("train.pixel_values")) {
      throw InputError({file_.path().string(),
                        "these batches have no train.pixel_values, which llava needs",
                        "add them, or remove this file to have batches drawn"});
    }
    counts_.data.images_per_row = std::max<Index>(1, entry("train.pixel_values").shape[2]);
  }
  if (entries.contains("validation.input_ids") || entries.contains("validation.labels")) {
    counts_.validation = std::max<Index>(1, entry("validation.input_ids").shape[0]);
  }

  std::set<std::string> known;
  for (const auto& [split, count] :
       {std::pair{"train", counts_.train}, std::pair{"validation", counts_.validation}}) {
    for (const auto& [name, dtype, shape] : fields_of(split, count, counts_.data, model_)) {
      known.insert(name);
      const SafetensorsFile::Entry& found = entry(name);
      if (found.dtype == dtype && found.shape == shape) continue;
      reject(fmt::format("{} is {} {}, and must be {} {}", name, name_of(found.dtype),
                         to_string(found.shape), name_of(dtype), to_string(shape)));
    }
  }
  for (const auto& [name, unused] : entries) {
    if (!known.contains(name)) reject(fmt::format("{} is not supported", name));
  }
}

void StoredBatches::reject(const std::string& cause) const {
  throw InputError(
      {file_.path().string(), cause,
       "store train.input_ids and train.labels, and the same under validation., as int64 [batches, "
       "rows, positions], with -100 for an ignored label; packed rows add position_ids, and llava "
       "pixel_values"});
}

const SafetensorsFile::Entry& StoredBatches::entry(const std::string& name) const {
  if (!file_.entries().contains(name)) reject(fmt::format("{} is missing", name));
  return file_.entries().at(name);
}

Batch StoredBatches::read(const std::string& split, Index index, Range rows) const {
  Batch batch{rows.size, counts_.data.seq_len};
  for_each_member(batch, [&]<class T>(const char* suffix, std::vector<T>& values) {
    const std::string name = split + suffix;
    if (!file_.entries().contains(name)) return;
    const Shape& shape = entry(name).shape;
    const Index per_row = shape.elements() / (shape[0] * shape[1]);
    const HostTensor part =
        file_.read(name, (index * shape[1] + rows.begin) * per_row, {rows.size, per_row});
    values.assign(part.as<T>().begin(), part.as<T>().end());
  });
  return batch;
}

void StoredBatches::check_values(int steps) const {
  for (int i = 0; i < steps; ++i) check_batch("train", i);
  for (int i = 0; i < validation_batches(); ++i) check_batch("validation", i);
}

void StoredBatches::check_batch(const std::string& split, Index index) const {
  const DataConfig& data = counts_.data;
  const Batch batch = read(split, index, {0, data.global_batch});
  const Range vocabulary{0, model_.vocab_size};
  const std::string outside = fmt::format("is outside the vocabulary of {}", model_.vocab_size);
  Index images = 0;
  for (Index i = 0; i < std::ssize(batch.labels); ++i) {
    const Index position = i % data.seq_len;
    const auto require = [&](bool holds, const char* name, Index value, std::string_view fault) {
      if (holds) return;
      reject(fmt::format("{}.{}[{}, {}, {}] = {} {}", split, name, index, i / data.seq_len,
                         position, value, fault));
    };
    const Index token = batch.input_ids[i];
    const Index label = batch.labels[i];
    require(vocabulary.contains(token), "input_ids", token, outside);
    require(label == kIgnoredLabel || vocabulary.contains(label), "labels", label, outside);
    if (position == 0) images = 0;
    images += model_.family == Family::llava && token == model_.vision.image_token_id ? 1 : 0;
    require(images <= data.images_per_row, "input_ids", token, "is a placeholder with no image");
    if (!data.packed || position == 0) continue;
    const Index id = batch.position_ids[i];
    require(id == 0 || id - 1 == batch.position_ids[i - 1], "position_ids", id,
            "neither starts a document nor follows the one before");
  }
  if (!std::ranges::all_of(batch.pixel_values, [](float x) { return std::isfinite(x); })) {
    reject(fmt::format("{}.pixel_values[{}] holds NaN or infinity", split, index));
  }
  if (batch.label_count() == 0 && model_.family != Family::eagle) {
    reject(fmt::format("{}.labels[{}] ignores every label, so it has no loss", split, index));
  }
}

std::map<std::string, HostTensor> to_tensors(const BatchSource& source, const Workload& workload) {
  std::map<std::string, HostTensor> tensors;
  const Range rows{0, workload.data.global_batch};
  const auto add = [&](const std::string& split, int count, auto batch_at) {
    for (const auto& [name, dtype, shape] :
         fields_of(split, count, workload.data, workload.model)) {
      tensors[name] = HostTensor::zeros(dtype, shape);
    }
    for (int i = 0; i < count; ++i) {
      const Batch batch = batch_at(i);
      for_each_member(batch, [&]<class T>(const char* suffix, const std::vector<T>& values) {
        if (values.empty()) return;
        std::ranges::copy(values, tensors.at(split + suffix).as<T>().begin() + i * values.size());
      });
    }
  };
  add("train", workload.training.steps, [&](int i) { return source.train(i + 1, rows); });
  add("validation", source.validation_batches(), [&](int i) { return source.validation(i, rows); });
  return tensors;
}

}  // namespace parity
