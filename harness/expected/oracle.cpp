#include "harness/expected/oracle.h"

#include <algorithm>
#include <utility>

#include "core/hash.h"
#include "core/machine.h"
#include "reference/optimizer.h"
#include "reference/training.h"

namespace parity {
namespace {

constexpr int kLeastJitteredRuns = 4;

// A pass that is forgotten leaves a gap in one thread's heap, and the next may be made in another.
constexpr std::size_t kForgottenBetweenReturns = 3;

// A short run has few points to pool, and a σ from few points can be low by chance.
int jittered_runs(int steps) {
  constexpr int kLeastPoints = 16;
  return std::max(kLeastJitteredRuns, static_cast<int>(ceil_div(kLeastPoints, steps)));
}

}  // namespace

Oracle::Oracle(const Workload& workload, const SeedData& seed, Maker maker,
               const std::set<Precision>& precisions, const MemoryBudget& memory, ThreadPool& pool,
               Progress& progress)
    : workload_(workload),
      seed_(seed),
      maker_(maker),
      jobs_(memory.jobs),
      remembered_passes_(memory.remembered_passes),
      pool_(pool),
      progress_(progress),
      passes_(memory.remembered_passes, pool) {
  train_freely(precisions, {});
  make_room();
}

const Oracle::Spread& Oracle::spread(Precision precision, const SkippedSteps& skipped) {
  const std::lock_guard lock(mutex_);
  if (!spreads_.contains({precision, skipped})) train_freely({precision}, skipped);
  return spreads_.at({precision, skipped});
}

// What one thread has freed is of no use to another, but taking it back from the system is slow.
void Oracle::make_room() const {
  if (remembered_passes_ == 0) return_freed_memory();
}

// Another trainer's loss scale is unknown, so bf16, which is coarser and needs none, stands in.
Precision Oracle::emulation_of(Precision precision) const {
  return maker_ == Maker::trainer && precision == Precision::fp16 ? Precision::bf16 : precision;
}

void Oracle::train_freely(const std::set<Precision>& precisions, const SkippedSteps& skipped) {
  // Run 0 is the exact one, and each precision's jittered runs follow.
  const std::vector<Precision> listed(precisions.begin(), precisions.end());
  const int draws = jittered_runs(workload_.training.steps);
  const bool keeps_weights = precisions.contains(Precision::fp64);
  std::vector<reference::Run> runs(1 + draws * listed.size());
  Progress::Task task(progress_, "reference", std::ssize(runs) * workload_.training.steps);
  pool_.for_each(std::ssize(runs), jobs_, [&](Index i) {
    const Precision precision = i == 0 ? Precision::fp64 : listed[(i - 1) / draws];
    reference::Jitter jitter{i == 0 ? 0 : limits_of(precision).jitter, static_cast<int>(i % draws),
                             maker_ == Maker::trainer && precision != Precision::fp64};
    // In fp32, ties are too rare for jitter to meet each, and no trace will show that one tipped.
    if (jitter.of_optimizer && precision == Precision::fp32 && i % 2 == 0)
      jitter.tip = 32 * jitter.size;
    runs[i] = reference::train(
        workload_, seed_, emulation_of(precision), jitter, pool_, [&] { task.advance(); }, skipped);
    if (!keeps_weights || i > kLeastJitteredRuns) runs[i].final_weights.clear();
  });

  if (spreads_.empty()) curves_ = runs.front().curves;
  for (auto& [name, weight] : runs.front().final_weights)
    final_weights_[name] = {.exact = std::move(weight), .source = "the free-running reference"};
  auto run = runs.begin() + 1;
  for (const Precision precision : listed) {
    Spread& spread = spreads_[{precision, skipped}];
    std::vector<Curves> jittered;
    for (int draw = 0; draw < draws; ++draw, ++run) {
      jittered.push_back(run->curves);
      for (const auto& [step, error] : run->norm_errors)
        spread.norm_slack[step] = std::max(spread.norm_slack[step], 2 * error);
      for (const auto& [name, weight] : run->final_weights) {
        Target& target = final_weights_.at(name);
        target.noise = std::max(target.noise, relative_error(weight.values, target.exact.values));
      }
    }
    spread.band = band_of_reference(runs.front().curves, jittered, precision);
    for (auto& [step, limit] : spread.band.limit[Metric::grad_norm])
      limit += spread.norm_slack[step];
  }
}

std::set<int> Oracle::telling_steps(const Case& one) const {
  const TrainingConfig& training = workload_.training;
  std::set<int> steps{training.first_step(), 1, 2, training.validate_every + 1, training.steps};
  if (one.resume) steps.insert(one.resume->at + 1);
  for (const auto& [step, norm] : curves_[Metric::grad_norm]) {
    if (reference::clip_factor(norm, training) < 1) {
      steps.insert(step);
      break;
    }
  }
  steps.erase(steps.upper_bound(training.steps), steps.end());
  return steps;
}

std::shared_ptr<const PassTargets> Oracle::restart(Kind kind, int step,
                                                   const RecordedPass& recorded,
                                                   Precision precision, Draws draws) {
  std::uint64_t key = hash_more(recorded.hash, std::bit_cast<std::uint64_t>(recorded.loss_scale));
  key = hash_more(hash_more(key, name_of(kind)), name_of(precision));
  return passes_.get(hash_more(hash_more(key, step), static_cast<std::uint64_t>(draws)), [&] {
    const auto targets_of = kind == Kind::activation ? training_targets : validation_targets;
    const std::size_t made = ++passes_made_;
    if (made > remembered_passes_ && made % kForgottenBetweenReturns == 0) {
      return_freed_memory();
    } else {
      make_room();
    }
    PassTargets targets = targets_of({workload_, *seed_.batches, step, recorded, precision,
                                      emulation_of(precision), draws, pool_});
    make_room();
    return targets;
  });
}

std::shared_ptr<const PassTargets> Oracle::training(int step, const RecordedPass& recorded,
                                                    Precision precision, Draws draws) {
  return restart(Kind::activation, step, recorded, precision, draws);
}

std::shared_ptr<const PassTargets> Oracle::validation(int step, const RecordedPass& recorded,
                                                      Precision precision, Draws draws) {
  return restart(Kind::validation_activation, step, recorded, precision, draws);
}

bool Oracle::overflows(int step, const RecordedPass& recorded) {
  return reference::overflows(workload_, recorded.weights,
                              seed_.batches->train(step, {0, workload_.data.global_batch}), step,
                              {.precision = Precision::fp16,
                               .routes = recorded.routes.empty() ? nullptr : recorded.routes.data(),
                               .loss_scale = recorded.loss_scale},
                              pool_);
}

}  // namespace parity
