#include "reference/training.h"

#include <fmt/core.h>

#include "core/random.h"
#include "reference/model.h"
#include "reference/optimizer.h"

namespace parity::reference {
namespace {

Options jittered(Dtype dtype, const Jitter& jitter, std::uint64_t seed, int step) {
  if (jitter.size == 0) return {dtype};
  return {.dtype = dtype, .disturb = [=](const std::string& name, Array& weight) {
            std::vector<double> draws(weight.values.size());
            Random(seed, fmt::format("jitter {} {}", jitter.draw, name), step).fill_uniform(draws);
            for (std::size_t i = 0; i < draws.size(); ++i) {
              weight.values[i] += weight.values[i] * jitter.size * (2 * draws[i] - 1);
            }
          }};
}

double mean_loss(double loss_sum, Index labels, Dtype dtype) {
  return round_to(master_dtype(dtype), loss_sum / static_cast<double>(labels));
}

double validation_loss(const Workload& workload, const BatchSource& batches,
                       const NamedArrays& weights, const Options& options, ThreadPool& pool) {
  double loss_sum = 0;
  Index labels = 0;
  for (int i = 0; i < batches.validation_batches(); ++i) {
    const Batch batch = batches.validation(i, {0, workload.data.global_batch});
    const Evaluation result = forward(workload, weights, batch, options, pool);
    loss_sum += result.loss_sum;
    labels += result.loss_terms;
  }
  return mean_loss(loss_sum, labels, options.dtype);
}

}  // namespace

Run train(const Workload& workload, const SeedData& seed, Dtype dtype, const Jitter& jitter,
          ThreadPool& pool) {
  Curves curves;
  State state = initial_state(seed.weights);
  const auto options = [&] { return jittered(dtype, jitter, workload.seed, state.step); };
  for (int step = workload.training.first_step(); step <= workload.training.steps; ++step) {
    if (step > 0) {
      const Batch batch = seed.batches->train(step, {0, workload.data.global_batch});
      const Evaluation result = gradients(workload, state.weights, batch, step, options(), pool);
      curves[Metric::loss][step] = mean_loss(result.loss_sum, result.loss_terms, dtype);
      curves[Metric::grad_norm][step] = gradient_norm(result.gradients, dtype);
      state = update(std::move(state), result.gradients, workload.training, dtype);
    }
    if (workload.training.validates_after(step)) {
      curves[Metric::val_loss][step] =
          validation_loss(workload, *seed.batches, state.weights, options(), pool);
    }
  }
  return {std::move(curves), std::move(state.weights)};
}

}  // namespace parity::reference
