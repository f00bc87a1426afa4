#include "scenarios/seed_folder.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/safetensors.h"
#include "scenarios/model_config.h"

namespace parity {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";
constexpr const char* kBatchesFile = "batches.safetensors";
constexpr const char* kFormatKey = "parity_seed_format";
constexpr const char* kFormat = "1";

bool is_there(const Path& path) {
  std::error_code ignored;  // a dangling link counts, so that it is reported
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

SafetensorsFile open_seed_file(const Path& path) {
  SafetensorsFile file(path);
  const auto format = file.metadata().find(kFormatKey);
  if (format != file.metadata().end() && format->second != kFormat) {
    throw InputError({path.string(),
                      fmt::format("the seed has format {}, and this version reads format {}",
                                  format->second, kFormat),
                      "upgrade parity"});
  }
  return file;
}

std::vector<SafetensorsFile> open_weight_files(const Path& folder) {
  if (is_there(folder / kWeightsFile)) return {open_seed_file(folder / kWeightsFile)};
  const Path index = folder / kWeightsIndexFile;
  if (!is_there(index)) {
    throw InputError({folder.string(), fmt::format("the folder has no {}", kWeightsFile),
                      "save the model with save_pretrained(), in the safetensors format"});
  }
  std::set<std::string> names;
  try {
    const auto json = nlohmann::json::parse(read_text(index));
    for (const auto& name : json.at("weight_map")) names.insert(name.get<std::string>());
  } catch (const nlohmann::json::exception& error) {
    throw InputError({index.string(), fmt::format("cannot read its weight_map: {}", error.what()),
                      "copy, download or save the model again"});
  }
  std::vector<SafetensorsFile> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(open_seed_file(folder / name));
  return files;
}

// Old checkpoints hold RoPE's frequencies, which transformers too computes afresh.
bool is_derived(const std::string& name) { return name.ends_with("rotary_emb.inv_freq"); }

void check_weights(const Path& folder, const ModelConfig& model) {
  std::map<std::string, Shape> wanted;
  for (const auto& [name, shape] : weights_of(model)) wanted[name] = shape;
  const std::string remedy = "use the config.json that these weights were saved with";

  for (const SafetensorsFile& file : open_weight_files(folder)) {
    const Location where = file.path().string();
    for (const auto& [name, entry] : file.entries()) {
      if (is_derived(name)) continue;
      const auto expected = wanted.extract(name);
      if (expected.empty()) {
        throw InputError({where, fmt::format("config.json has no use for {}", name), remedy});
      }
      if (entry.shape != expected.mapped()) {
        throw InputError({where,
                          fmt::format("{} has shape {}, but config.json implies {}", name,
                                      to_string(entry.shape), to_string(expected.mapped())),
                          remedy});
      }
      if (entry.dtype == Dtype::fp64 || entry.dtype == Dtype::int64) {
        throw InputError({where, fmt::format("{} is {}", name, name_of(entry.dtype)),
                          "every dtype must start from the same values: save fp32, fp16 or bf16"});
      }
    }
  }
  if (!wanted.empty()) {
    throw InputError(
        {folder.string(), fmt::format("the weights lack {}", wanted.begin()->first), remedy});
  }
}

Weights read_weights(const Path& folder) {
  Weights weights;
  for (const SafetensorsFile& file : open_weight_files(folder)) {
    for (const auto& [name, entry] : file.entries()) {
      if (is_derived(name)) continue;
      const Array weight = widen(file.read(name));
      if (!std::ranges::all_of(weight.values, [](double x) { return std::isfinite(x); })) {
        throw InputError({file.path().string(), fmt::format("{} holds NaN or infinity", name),
                          "start from a checkpoint with finite weights"});
      }
      weights[name] = narrow(weight, Dtype::fp32);
    }
  }
  return weights;
}

class StoredBatches final : public BatchSource {
 public:
  explicit StoredBatches(const Path& path) : file_(open_seed_file(path)) {
    const Shape train = shape_of("train");
    counts_ = {path, {train[1], train[2]}, train[0]};
    if (file_.entries().contains("validation.input_ids") ||
        file_.entries().contains("validation.labels")) {
      const Shape validation = shape_of("validation");
      if (validation.with(0, 0) != train.with(0, 0)) {
        reject(fmt::format("validation batches {} differ in size from training batches {}",
                           to_string(validation), to_string(train)));
      }
      counts_.validation = validation[0];
    }
    for (const auto& [name, entry] : file_.entries()) {
      const std::set<std::string> known{"train.input_ids", "train.labels", "validation.input_ids",
                                        "validation.labels"};
      if (!known.contains(name)) reject(fmt::format("{} is not supported", name));
    }
  }

  const StoredBatchCounts& counts() const { return counts_; }

  Batch train(int step, Range rows) const override { return read("train", step - 1, rows); }
  Batch validation(int index, Range rows) const override { return read("validation", index, rows); }
  int validation_batches() const override { return static_cast<int>(counts_.validation); }

  void check_tokens(const Workload& workload) const {
    for (int i = 0; i < workload.training.steps; ++i) check_batch("train", i, workload.model);
    for (int i = 0; i < validation_batches(); ++i) check_batch("validation", i, workload.model);
  }

 private:
  [[noreturn]] void reject(const std::string& cause) const {
    throw InputError({file_.path().string(), cause,
                      "store train.input_ids and train.labels, and the same under validation., as "
                      "int64 [batches, rows, positions], with -100 for an ignored label"});
  }

  Shape shape_of(const std::string& split) const {
    for (const std::string& name : {split + ".input_ids", split + ".labels"}) {
      if (!file_.entries().contains(name)) reject(fmt::format("{} is missing", name));
      const auto& [dtype, shape, position] = file_.entries().at(name);
      if (dtype != Dtype::int64 || shape.dimensions() != 3 || shape.elements() == 0 ||
          shape[2] < 2 || shape != file_.entries().at(split + ".input_ids").shape) {
        reject(fmt::format("{} is {} {}", name, name_of(dtype), to_string(shape)));
      }
    }
    return file_.entries().at(split + ".labels").shape;
  }

  Batch read(const std::string& split, Index index, Range rows) const {
    const auto [global_batch, seq_len] = counts_.data;
    const auto tokens = [&, seq = seq_len, first = index * global_batch + rows.begin](auto name) {
      const HostTensor tensor = file_.read(split + name, first * seq, {rows.size, seq});
      return std::vector(tensor.as<Index>().begin(), tensor.as<Index>().end());
    };
    return {rows.size, seq_len, tokens(".input_ids"), tokens(".labels")};
  }

  void check_batch(const std::string& split, Index index, const ModelConfig& model) const {
    const Batch batch = read(split, index, {0, counts_.data.global_batch});
    const auto check = [&](const char* name, Index at, Index token) {
      if (Range{0, model.vocab_size}.contains(token)) return;
      reject(fmt::format("{}.{}[{}, {}, {}] = {} is outside the vocabulary of {}", split, name,
                         index, at / batch.seq_len, at % batch.seq_len, token, model.vocab_size));
    };
    for (Index i = 0; i < std::ssize(batch.labels); ++i) {
      check("input_ids", i, batch.input_ids[i]);
      if (batch.labels[i] != kIgnoredLabel) check("labels", i, batch.labels[i]);
    }
    if (batch.label_count() == 0) {
      reject(fmt::format("{}.labels[{}] ignores every label, so it has no loss", split, index));
    }
  }

  SafetensorsFile file_;
  StoredBatchCounts counts_;
};

void add_split(const std::string& split, int count, const DataConfig& data,
               const std::function<Batch(int)>& batch_at, Weights& tensors) {
  if (count == 0) return;
  const HostTensor empty =
      HostTensor::zeros(Dtype::int64, {count, data.global_batch, data.seq_len});
  auto ids = (tensors[split + ".input_ids"] = empty).as<Index>().begin();
  auto labels = (tensors[split + ".labels"] = empty).as<Index>().begin();
  for (int i = 0; i < count; ++i) {
    const Batch batch = batch_at(i);
    ids = std::ranges::copy(batch.input_ids, ids).out;
    labels = std::ranges::copy(batch.labels, labels).out;
  }
}

void refuse_to_replace_foreign_files(const Path& folder) {
  const auto is_ours = [](const Path& path) {
    try {
      return SafetensorsFile(path).metadata().contains(kFormatKey);
    } catch (const InputError&) {
      return false;
    }
  };
  // config.json has no mark of its own: it belongs to whoever wrote the weights beside it.
  for (const auto& [name, witness] :
       {std::pair{kWeightsFile, kWeightsFile}, std::pair{kBatchesFile, kBatchesFile},
        std::pair{kConfigFile, kWeightsFile}}) {
    if (is_there(folder / name) && !is_ours(folder / witness)) {
      throw InputError({(folder / name).string(), "this file exists, and parity did not write it",
                        "choose another folder with --out, or move the file away"});
    }
  }
}

}  // namespace

std::optional<StoredBatchCounts> inspect_seed_folder(const Path& folder, const ModelConfig& model) {
  check_weights(folder, model);
  if (!is_there(folder / kBatchesFile)) return std::nullopt;
  return StoredBatches(folder / kBatchesFile).counts();
}

Seed make_seed(const Workload& workload, const std::optional<Path>& folder) {
  Seed seed{.batches = draw_batches(workload)};
  if (folder && is_there(*folder / kBatchesFile)) {
    auto stored = std::make_unique<StoredBatches>(*folder / kBatchesFile);
    stored->check_tokens(workload);
    seed.batches = std::move(stored);
  }
  seed.weights = folder ? read_weights(*folder) : draw_weights(workload);
  return seed;
}

void write_seed_folder(const Path& folder, const Workload& workload, const Seed& seed) {
  refuse_to_replace_foreign_files(folder);
  const BatchSource& source = *seed.batches;
  const Range rows{0, workload.data.global_batch};
  Weights batches;
  add_split(
      "train", workload.training.steps, workload.data,
      [&](int i) { return source.train(i + 1, rows); }, batches);
  add_split(
      "validation", source.validation_batches(), workload.data,
      [&](int i) { return source.validation(i, rows); }, batches);

  const Metadata metadata{{"format", "pt"}, {kFormatKey, kFormat}};
  make_folder(folder);
  write_safetensors(folder / kWeightsFile, seed.weights, metadata);
  write_safetensors(folder / kBatchesFile, batches, metadata);
  write_atomically(folder / kConfigFile, [&](std::ostream& out) {
    out << to_config_json(workload.model, workload.data.seq_len);
  });
}

}  // namespace parity
