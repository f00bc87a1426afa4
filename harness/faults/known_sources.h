#pragma once

#include <algorithm>
#include <map>

#include "parallel/checkpoint.h"

// The known bugs in where a job's weights and batches come from.
namespace parity::known {

// Some weights start from the values of others.
class RenamedWeights final : public StateSource {
 public:
  RenamedWeights(std::shared_ptr<const StateSource> inner,
                 std::map<std::string, std::string> modules)
      : inner_(std::move(inner)), modules_(std::move(modules)) {}

  HostTensor read(Kind kind, const std::string& name, const Box& box) const override {
    for (const auto& [module, other] : modules_) {
      if (lies_in(name, module)) return inner_->read(kind, other + name.substr(module.size()), box);
    }
    return inner_->read(kind, name, box);
  }

 private:
  std::shared_ptr<const StateSource> inner_;
  std::map<std::string, std::string> modules_;
};

// Each tensor-parallel rank saves its gate rows and then its up rows as one block. The blocks are
// joined, and cut anew for another number of ranks.
class FusedGateAndUp final : public StateSource {
 public:
  FusedGateAndUp(std::shared_ptr<const StateSource> inner, int saved_by, int loaded_by)
      : inner_(std::move(inner)), saved_by_(saved_by), loaded_by_(loaded_by) {}

  HostTensor read(Kind kind, const std::string& name, const Box& box) const override {
    const std::array<std::string, 2> halves{"gate_proj.weight", "up_proj.weight"};
    const auto half =
        std::ranges::find_if(halves, [&](const auto& end) { return name.ends_with(end); });
    HostTensor values = inner_->read(kind, name, box);
    if (half == halves.end() || !name.starts_with("model.")) return values;

    const std::string module = name.substr(0, name.size() - half->size());
    const Index saved = box.global[0] / saved_by_;
    const Index loaded = box.global[0] / loaded_by_;
    for (Index i = 0; i < box.extent[0]; ++i) {
      const Index row = box.offset[0] + i;
      const Index fused = (row / loaded * 2 + (half - halves.begin())) * loaded + row % loaded;
      const Range source{fused / (2 * saved) * saved + fused % saved, 1};
      const HostTensor found = inner_->read(kind, module + halves.at(fused / saved % 2),
                                            Box::whole(box.global).narrowed(0, source));
      std::ranges::copy(found.bytes, values.bytes.begin() + i * std::ssize(found.bytes));
    }
    return values;
  }

 private:
  std::shared_ptr<const StateSource> inner_;
  int saved_by_, loaded_by_;
};

// A rank's rows are split among the ranks once more, so it sees only every n-th of them.
class TwiceSplitBatches final : public BatchSource {
 public:
  TwiceSplitBatches(std::shared_ptr<const BatchSource> inner, Index ranks)
      : inner_(std::move(inner)), ranks_(ranks) {}

  Batch train(int step, Range rows) const override {
    const Batch given = inner_->train(step, rows);
    Batch batch = given;
    const auto pick_rows = [&](auto field) {
      const Index length = std::ssize(given.*field) / rows.size;
      for (Index i = 0; i < rows.size; ++i) {
        const Index picked = (i * ranks_ + rows.begin / rows.size) % rows.size;
        std::copy_n((given.*field).begin() + picked * length, length,
                    (batch.*field).begin() + i * length);
      }
    };
    pick_rows(&Batch::input_ids);
    pick_rows(&Batch::labels);
    pick_rows(&Batch::position_ids);
    pick_rows(&Batch::pixel_values);
    return batch;
  }

  Batch validation(int index, Range rows) const override { return inner_->validation(index, rows); }
  int validation_batches() const override { return inner_->validation_batches(); }

 private:
  std::shared_ptr<const BatchSource> inner_;
  Index ranks_;
};

}  // namespace parity::known
