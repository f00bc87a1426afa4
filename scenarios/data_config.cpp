#include "scenarios/data_config.h"

#include <fmt/core.h>

namespace parity {
namespace {

constexpr Index kMaxRowsOrPositions = Index{1} << 20;
constexpr Index kUsualImagesPerRow = 2;

class DataReader {
 public:
  DataReader(Settings table, const DataConfig& usual, const ModelConfig& model,
             const std::optional<StoredBatchCounts>& stored)
      : table_(std::move(table)),
        model_(model),
        stored_(stored),
        data_(stored ? stored->data : usual) {}

  DataConfig read() {
    read_size("global_batch", 1, data_.global_batch);
    read_size("seq_len", 2, data_.seq_len);
    read_text_keys();
    read_unlabelled_rows();
    read_images();
    read_exact_chunk();
    table_.reject_unknown();
    return data_;
  }

 private:
  void require_agreement(const Setting& setting, bool agrees, const std::string& there) const {
    if (!stored_ || agrees) return;
    setting.reject(fmt::format("contradicts {}, {}", stored_->file.string(), there),
                   "seed_dir fixes the batches; remove the key");
  }

  std::optional<Setting> read_size(const char* name, Index least, Index& size) {
    auto setting = table_.take(name);
    if (!setting) return setting;
    const Index stated = setting->integer(least, kMaxRowsOrPositions);
    require_agreement(*setting, stated == size, fmt::format("where it is {}", size));
    size = stated;
    return setting;
  }

  void read_text_keys() {
    const auto packed = table_.take("packed");
    const auto tokens = table_.take("tokens");
    const auto eos = table_.take("eos_token_id");
    if (packed) {
      require_agreement(*packed, packed->flag() == data_.packed,
                        data_.packed ? "which has position_ids" : "which has no position_ids");
      data_.packed = packed->flag();
    }
    if (tokens) {
      require_agreement(*tokens, false, "which has its own tokens");
      data_.tokens = tokens->path();
    }
    if (eos) data_.eos_token_id = eos->integer(0, model_.vocab_size - 1);
    if (tokens && data_.packed && !eos) {
      tokens->reject("is packed, but nothing says where its documents end",
                     "add data.eos_token_id");
    }
    if (eos && !tokens)
      eos->reject("ends the documents of a token file", "add data.tokens, or remove the key");
  }

  void read_unlabelled_rows() {
    const auto rows = table_.take("unlabelled_rows");
    if (!rows || rows->list().empty()) return;
    require_agreement(*rows, false, "which has its own labels");
    if (model_.family == Family::eagle) {
      rows->reject("would change nothing: eagle learns from its base model, not from labels",
                   "remove the key");
    }
    for (const Setting& row : rows->list()) {
      data_.unlabelled_rows.insert(row.integer(0, data_.global_batch - 1));
    }
    if (std::ssize(data_.unlabelled_rows) == data_.global_batch) {
      rows->reject("leaves no label, so there is no loss", "leave a row out of the list");
    }
  }

  void read_images() {
    if (model_.family == Family::llava && !stored_) {
      data_.images_per_row = std::min(kUsualImagesPerRow, data_.seq_len - 1);
    }
    const auto images = read_size("images_per_row", 1, data_.images_per_row);
    const auto length = table_.take("decoder_seq_len");
    if (model_.family != Family::llava) {
      if (const auto& setting = images ? images : length) {
        setting->reject("is for a model with images",
                        "set model.family = \"llava\", or remove the key");
      }
      return;
    }
    if (images && !stored_ && data_.images_per_row >= data_.seq_len) {
      images->reject(fmt::format("leaves no text in seq_len = {}", data_.seq_len), "lower it");
    }

    const Index patches = model_.vision.patches();
    const Index longest = data_.seq_len + data_.images_per_row * (patches - 1);
    data_.decoder_seq_len =
        length ? length->integer(2, kMaxRowsOrPositions) : longest + data_.images_per_row;
    if (length && data_.positions() < longest) {
      length->reject(
          fmt::format("is less than seq_len {} + images_per_row {} × ({} patches − 1) = {}",
                      data_.seq_len, data_.images_per_row, patches, longest),
          "each placeholder becomes its image's patches; raise it");
    }
  }

  void read_exact_chunk() {
    const auto chunk = table_.take("exact_chunk");
    if (!chunk) return;
    data_.exact_chunk = chunk->integer(1, kMaxRowsOrPositions);
    if (data_.positions() % data_.chunk() == 0) return;
    chunk->reject(fmt::format("does not divide a row's {} positions", data_.positions()),
                  "choose a divisor, or remove the key");
  }

  Settings table_;
  const ModelConfig& model_;
  const std::optional<StoredBatchCounts>& stored_;
  DataConfig data_;
};

}  // namespace

DataConfig read_data_config(Settings table, const DataConfig& usual, const ModelConfig& model,
                            const std::optional<StoredBatchCounts>& stored) {
  return DataReader(std::move(table), usual, model, stored).read();
}

}  // namespace parity
