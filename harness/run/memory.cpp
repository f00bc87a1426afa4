#include "harness/run/memory.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/text.h"
#include "harness/plan/symmetry.h"
#include "kernels/limbs.h"
#include "reference/model.h"

namespace parity {
namespace {

constexpr double kProgramBytes = 50e6;
constexpr double kMostRememberedBytes = 600e6;

// The products and updates of such a model fill all threads, so a second job only costs memory.
constexpr double kWeightsToRunAlone = 50e6;

double real(Index count) { return static_cast<double>(count); }

// Counts of numbers. They are doubles because a mistyped model can overflow an integer.
struct Sizes {
  explicit Sizes(const Workload& workload) {
    const ModelConfig& model = workload.model;
    const bool drafts = model.family == Family::eagle;
    const double rows = real(workload.data.global_batch);
    const double positions = real(workload.data.positions());
    weights = parameter_count(model);
    expert_weights = real(std::ssize(model.experts.layers) * model.experts.routing.experts) * 3 *
                     real(model.experts.width) * real(model.hidden_size);
    tokens = rows * positions;
    parts = real(reference::parts_of(workload));

    add_layers(model, real(model.num_hidden_layers), rows, 1, positions);
    // A draft step attends to the keys of all the steps so far, and counts as that many layers.
    if (drafts) add_layers(model, 0.5 * kDraftSteps * (kDraftSteps + 1), rows, 1, positions);
    if (model.family == Family::llava) {
      add_layers(model.encoder(), real(model.vision.num_hidden_layers) + 2, rows,
                 real(workload.data.images_per_row), real(model.vision.patches()));
    }
    const double logits = positions * real(model.vocab_size) * (drafts ? 1 + kDraftSteps : 1);
    sharded_activations += rows * 2 * logits;
    block_outputs += rows * logits + tokens * 2 * real(model.hidden_size);
    reference_activations += 2 * logits;
  }

  // Each row has `sequences` of `length` positions.
  void add_layers(const ModelConfig& sizes, double layers, double rows, double sequences,
                  double length) {
    const double in_row = layers * sequences * length;
    const double hidden = real(sizes.hidden_size);
    const double heads = real(sizes.num_attention_heads);
    const ExpertsConfig& experts = sizes.experts;
    const double of_experts =
        real(experts.routing.per_token) * (3 * real(experts.width) + 2 * hidden) +
        3 * real(experts.shared_width) + 4 * real(experts.routing.experts);
    const double sharded = (sizes.head_norms ? 6 : 4) * heads * real(sizes.head_dim) +
                           (experts ? of_experts : 3 * real(sizes.intermediate_size));
    const double scores = heads * length * (sizes.attention_dropout > 0 ? 2 : 1);
    replicated_activations += rows * in_row * 6 * hidden;
    sharded_activations += rows * in_row * sharded;
    block_outputs += rows * in_row * hidden;
    reference_activations += in_row * (sharded + 6 * hidden + scores);
    if (sizes.attention_dropout > 0) dropout_masks = rows * length * heads * length;
  }

  // The reference holds every number as a double.
  double free_run_bytes() const {
    return 8 * (4 * weights + parts * (weights + reference_activations));
  }
  double pass_bytes() const { return 8 * (weights + 2 * block_outputs); }
  double judge_bytes() const {
    return 3 * pass_bytes() + 8 * (weights + parts * (2 * weights + 2 * reference_activations));
  }

  // State, gradients, and on each FSDP rank the gathered weights and their unreduced gradients.
  double engine_bytes(const Layout& layout) const {
    const auto master = static_cast<double>(size_of(master_dtype(layout.dtype)));
    const auto working = static_cast<double>(size_of(layout.dtype));
    const double gradient = layout.exact ? 8 * limbs::kCount + master : master;
    const auto of_weight = [&](int shards) {
      return 3 * master + gradient + working + shards * (gradient + working);
    };
    return real(layout.dp) * (layout.cp * (weights - expert_weights) * of_weight(layout.fsdp) +
                              expert_weights * of_weight(layout.efsdp())) +
           master * dropout_masks +
           working * (sharded_activations + layout.tp * replicated_activations);
  }

  double weights = 0;
  double expert_weights = 0;  // of those
  double tokens = 0;
  double parts = 1;  // of a batch, that the reference works on at once
  double replicated_activations = 0;
  double sharded_activations = 0;
  double dropout_masks = 0;  // of one layer
  double block_outputs = 0;
  double reference_activations = 0;
};

void require(double needed, double available, const Scenario& scenario, const Sizes& sizes) {
  if (needed <= available) return;
  throw InputError(
      {scenario.model_where,
       fmt::format("a model of {:.3g} parameters with {:.3g} tokens a step needs about {} of "
                   "memory, and {} is free",
                   sizes.weights, sizes.tokens, describe_bytes(needed), describe_bytes(available)),
       "parallelism bugs show in small models too: lower num_hidden_layers, hidden_size, "
       "vocab_size, global_batch or seq_len"});
}

}  // namespace

MemoryBudget budget_memory(const Scenario& scenario, std::optional<int> jobs, int threads,
                           double available, bool starts_processes) {
  const Sizes sizes(scenario.workload);
  double shared = kProgramBytes + 4 * sizes.weights;
  double each = std::max(sizes.free_run_bytes(), sizes.judge_bytes());
  bool keeps_final_weights = false;
  for (const Case& one : scenario.cases) {
    if (one.skipped) continue;
    for (const Layout& layout : one.layouts()) {
      if (scenario.trainer) break;  // its memory is its own affair
      if (layout.transport == TransportKind::local) {
        each = std::max(each, sizes.engine_bytes(layout));
      } else if (starts_processes) {  // each has the whole seed
        const double processes = layout.world() * (kProgramBytes + 4 * sizes.weights);
        each = std::max(each, processes + sizes.engine_bytes(layout));
      }
    }
    keeps_final_weights = keeps_final_weights || one.layout.dtype == Dtype::fp64;
  }
  if (keeps_final_weights) shared += 5 * 8 * sizes.weights;
  require(shared + each, available, scenario, sizes);

  const double wanted = jobs.value_or(sizes.weights < kWeightsToRunAlone ? threads : 1);
  const double fitting = std::min(wanted, std::floor((available - shared) / each));
  const double spare = std::min(kMostRememberedBytes, available - shared - fitting * each);
  return {static_cast<int>(fitting), static_cast<std::size_t>(spare / sizes.pass_bytes())};
}

bool has_room_for_every_step(const Scenario& scenario, const Layout& layout, double free_bytes) {
  constexpr double kMostTraceBytes = 4e9;
  const Sizes sizes(scenario.workload);
  // A gradient, and the state before and after. A block's output has a gradient too.
  double of_weights = real((1 + 2 * std::ssize(kSlots)) * size_of(master_dtype(layout.dtype)));
  double of_outputs = real(2 * size_of(layout.dtype));
  // Ranks that are processes each write their own copies.
  if (scenario.trainer || layout.transport != TransportKind::local) {
    of_weights *= layout.dp * layout.cp;
    of_outputs *= layout.tp;
  }
  const double of_step = of_weights * sizes.weights + of_outputs * sizes.block_outputs;
  return of_step * scenario.workload.training.steps <= std::min(kMostTraceBytes, free_bytes / 2);
}

void require_room_for_plan(const Scenario& scenario, double available) {
  // The least that a plan has been seen to take.
  constexpr double kBytesPerRank = 40e3;
  constexpr double kBytesPerLayer = 20e3;
  constexpr double kMostCountedBytes = 1e17;
  const Sizes sizes(scenario.workload);
  const double layers = real(scenario.workload.model.num_hidden_layers);
  for (const Case& one : scenario.cases) {
    for (const Layout& layout : one.skipped ? std::vector<Layout>() : one.layouts()) {
      const std::vector<int> all = representatives(scenario.workload, layout, {});
      const double running = real(std::ssize(std::set(all.begin(), all.end())));
      const double needed = running * (kBytesPerRank + kBytesPerLayer * layers / layout.pp);
      if (needed > available) {
        throw InputError(
            {one.where,
             fmt::format("a plan of {} ranks and {} layers needs over {} of memory, and {} is free",
                         layout.world(), layers, describe_bytes(needed), describe_bytes(available)),
             "plan fewer ranks along dp or fsdp, with a smaller global_batch to match"});
      }
      if (const double bytes = sizes.engine_bytes(layout); bytes > kMostCountedBytes) {
        throw InputError(
            {scenario.model_where,
             fmt::format("the ranks would hold {:.2g} bytes, and a plan counts up to {:.0g}", bytes,
                         kMostCountedBytes),
             "check the model's sizes, global_batch and seq_len"});
      }
    }
  }
}

void require_memory_for_seed(const Scenario& scenario, double available) {
  const Sizes sizes(scenario.workload);
  const Workload& workload = scenario.workload;
  const double pixels = real(workload.data.global_batch) * real(workload.data.images_per_row) * 3 *
                        std::pow(real(workload.model.vision.image_size), 2);
  const double batches = 3 * (8 * sizes.tokens + 4 * pixels) * (workload.training.steps + 2);
  require(kProgramBytes + 8 * sizes.weights + batches, available, scenario, sizes);
}

}  // namespace parity
