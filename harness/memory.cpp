#include "harness/memory.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/text.h"

namespace parity {
namespace {

constexpr double kProgramBytes = 50e6;
constexpr double kMostRememberedBytes = 200e6;

// Counts of numbers. They are doubles because a mistyped model can overflow an integer.
struct Sizes {
  explicit Sizes(const Workload& workload) {
    const auto real = [](Index count) { return static_cast<double>(count); };
    const ModelConfig& model = workload.model;
    const double layers = real(model.num_hidden_layers);
    const double hidden = real(model.hidden_size);
    const double heads = real(model.num_attention_heads);
    const double vocab = real(model.vocab_size);
    const double positions = real(workload.data.seq_len);
    const double saved_by_token =
        layers * (4 * heads * real(model.head_dim) + 3 * real(model.intermediate_size)) + 2 * vocab;

    weights = parameter_count(model);
    tokens = real(workload.data.global_batch) * positions;
    replicated_activations = tokens * layers * 6 * hidden;
    sharded_activations = tokens * saved_by_token;
    block_outputs = tokens * ((layers + 2) * hidden + vocab);
    reference_activations =
        positions * (saved_by_token + layers * (6 * hidden + heads * positions));
  }

  // The reference holds every number as a double.
  double free_run_bytes() const { return 8 * (8 * weights + reference_activations); }
  double pass_bytes() const { return 8 * (weights + 2 * block_outputs); }
  double judge_bytes() const {
    return 3 * pass_bytes() + 8 * (6 * weights + 2 * reference_activations);
  }

  // State, gradients, and on each FSDP rank the gathered weights and their unreduced gradients.
  double engine_bytes(const Layout& layout) const {
    const auto master = static_cast<double>(size_of(master_dtype(layout.dtype)));
    const auto working = static_cast<double>(size_of(layout.dtype));
    return weights * (4 * master + working + layout.fsdp * (master + working)) +
           working * (sharded_activations + layout.tp * replicated_activations);
  }

  double weights = 0;
  double tokens = 0;
  double replicated_activations = 0;
  double sharded_activations = 0;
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

MemoryPlan plan_memory(const Scenario& scenario, int jobs, double available,
                       bool starts_processes) {
  const Sizes sizes(scenario.workload);
  double shared = kProgramBytes + 4 * sizes.weights;
  double each = std::max(sizes.free_run_bytes(), sizes.judge_bytes());
  bool keeps_final_weights = false;
  for (const Case& one : scenario.cases) {
    if (one.skipped) continue;
    if (one.layout.transport == TransportKind::local) {
      each = std::max(each, sizes.engine_bytes(one.layout));
    } else if (starts_processes) {  // each has the whole seed
      const double processes = one.layout.world() * (kProgramBytes + 4 * sizes.weights);
      each = std::max(each, processes + sizes.engine_bytes(one.layout));
    }
    keeps_final_weights = keeps_final_weights || one.layout.dtype == Dtype::fp64;
  }
  if (keeps_final_weights) shared += 5 * 8 * sizes.weights;
  require(shared + each, available, scenario, sizes);

  const double fitting = std::min<double>(jobs, std::floor((available - shared) / each));
  const double spare = std::min(kMostRememberedBytes, available - shared - fitting * each);
  return {static_cast<int>(fitting), static_cast<std::size_t>(spare / sizes.pass_bytes())};
}

void require_memory_for_seed(const Scenario& scenario, double available) {
  const Sizes sizes(scenario.workload);
  const double batches = 3 * 8 * sizes.tokens * (scenario.workload.training.steps + 2);
  require(kProgramBytes + 8 * sizes.weights + batches, available, scenario, sizes);
}

}  // namespace parity
