#include "reference/training.h"

#include <cmath>

#include <fmt/core.h>

#include "core/random.h"
#include "reference/optimizer.h"

namespace parity::reference {
namespace {

double fp32_error_of_norm(const NamedArrays& gradients) {
  NormOfMany norm;
  for (const auto& [name, gradient] : gradients) norm.add(gradient.values);
  return norm.relative_fp32_error();
}

// A norm that is too small clips less. An error in √(1 − β₂ᵗ) changes the size of the step.
TrainingConfig with_fp32_errors(TrainingConfig training, double norm_error, int draw, int step) {
  const double power = std::pow(training.beta2, step);
  const double rate_error = unit_roundoff(Dtype::fp32) * power / (1 - power) / 2;
  training.lr *= 1 + (draw % 2 == 0 ? rate_error : -rate_error);
  training.clip_norm *= 1 + (draw % 4 < 2 ? norm_error : 0);
  return training;
}

double mean_loss(double loss_sum, Index labels, Precision precision) {
  return round_to(master_dtype(precision), loss_sum / static_cast<double>(labels));
}

void balance_routers(const Workload& workload, const Evaluation& result, Precision precision,
                     NamedArrays& weights) {
  for (const auto& [router, routes] : result.routes) {
    const std::string bias = std::string(router).append(kRouterBias);
    if (workload.balances(bias))
      balance(weights.at(bias), routes, workload.training, master_dtype(precision));
  }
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
  return mean_loss(loss_sum, labels, options.precision);
}

}  // namespace

Disturbance disturbance_of(const Jitter& jitter, std::uint64_t seed, int step) {
  if (jitter.size == 0) return {};
  return [=](const std::string& name, Index first, std::span<double> weight) {
    std::vector<double> draws(weight.size());
    Random(seed, fmt::format("jitter {} {}", jitter.draw, name), step).fill_uniform(draws, first);
    for (std::size_t i = 0; i < draws.size(); ++i)
      weight[i] += weight[i] * jitter.size * (2 * draws[i] - 1);
  };
}

Run train(const Workload& workload, const SeedData& seed, Precision precision, const Jitter& jitter,
          ThreadPool& pool, const std::function<void()>& after_each_step,
          const SkippedSteps& skipped) {
  Curves curves;
  Curve norm_errors;
  State state = initial_state(seed.weights);
  const auto options = [&] {
    return Options{.precision = precision,
                   .disturb = disturbance_of(jitter, workload.seed, state.step),
                   .tip = jitter.tip};
  };
  for (int step = workload.training.first_step(); step <= workload.training.steps; ++step) {
    if (step > 0) {
      const Batch batch = seed.batches->train(step, {0, workload.data.global_batch});
      Options scaled = options();
      if (!skipped.contains(step))
        scaled.loss_scale =
            skipped.loss_scale_at(step, workload.training, working_dtype(precision));
      const Evaluation result = gradients(workload, state.weights, batch, step, scaled, pool);
      curves[Metric::loss][step] = mean_loss(result.loss_sum, result.loss_terms, precision);
      if (!skipped.contains(step)) {
        curves[Metric::grad_norm][step] = gradient_norm(result.gradients, precision);
        TrainingConfig training = workload.training;
        if (jitter.of_optimizer) {
          norm_errors[step] = fp32_error_of_norm(result.gradients);
          training = with_fp32_errors(training, norm_errors[step], jitter.draw, step);
        }
        state = update(std::move(state), result.gradients, training, precision, pool);
        balance_routers(workload, result, precision, state.weights);
      }
      after_each_step();
    }
    if (workload.training.validates_after(step)) {
      curves[Metric::val_loss][step] =
          validation_loss(workload, *seed.batches, state.weights, options(), pool);
    }
  }
  return {std::move(curves), std::move(state.weights), std::move(norm_errors)};
}

}  // namespace parity::reference
