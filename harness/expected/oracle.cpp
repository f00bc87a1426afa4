#include "harness/expected/oracle.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/hash.h"
#include "reference/model.h"
#include "reference/optimizer.h"
#include "reference/training.h"

namespace parity {
namespace {

using reference::Evaluation;

constexpr int kLeastJitteredRuns = 4;

// A short run has few points to pool, and a σ from few points can be low by chance.
int jittered_runs(int steps) {
  constexpr int kLeastPoints = 16;
  return std::max(kLeastJitteredRuns, static_cast<int>(ceil_div(kLeastPoints, steps)));
}

// Tokens that follow the same few tokens have about the same values, and round alike. This is the
// size of the average token's group.
double repeats_in(const Batch& batch) {
  constexpr Index kContext = 5;
  std::map<std::array<Index, kContext>, double> groups;
  double tokens = 0;
  for (Index i = 0; i < std::ssize(batch.labels); ++i) {
    if (batch.labels[i] == kIgnoredLabel) continue;
    std::array<Index, kContext> context{batch.labels[i]};
    for (Index back = 0; back + 1 < kContext; ++back)
      context.at(back + 1) = batch.input_ids[i - std::min(back, i % batch.seq_len)];
    ++groups[context];
    ++tokens;
  }
  double squares = 0;
  for (const auto& [context, size] : groups) squares += size * size;
  return tokens > 0 ? squares / tokens : 1;
}

// Makes the targets of a pass from the reference in fp64 and in the working precision, for which
// fp32 stands in if that is fp64.
class PassBuilder {
 public:
  PassBuilder(int step, Precision precision, ThreadPool& pool)
      : step_(step), precision_(precision), pool_(pool), targets_{.loss = {precision}} {}

  // Adds a batch's share of the loss and its tensors: those of the backward pass too, if it has
  // any.
  void add(const Batch& batch, Kind kind, int occurrence, std::vector<WeightSpec> trained,
           const std::function<Evaluation(Precision)>& evaluate) {
    std::array<Evaluation, 2> runs;
    pool_.for_each(2, [&](Index i) {
      runs.at(i) = evaluate(i == 0 ? Precision::fp64 : std::max(precision_, Precision::fp32));
    });
    auto& [r, p] = runs;
    LossTarget& loss = targets_.loss;
    loss.exact += r.loss_sum;
    loss.tokens += static_cast<double>(r.loss_terms);
    loss.repeats = std::max(loss.repeats, repeats_in(batch));
    rounded_loss_ += p.loss_sum;

    auto weight = trained.begin();
    for (std::size_t i = 0; i < r.blocks.size(); ++i) {
      const std::string& name = r.blocks[i].name;
      for (; weight != trained.end() && lies_in(weight->name, name); ++weight) {
        const Target& target = add({step_, Kind::gradient, weight->name}, weight->role,
                                   r.gradients.at(weight->name), p.gradients.at(weight->name));
        targets_.gradient_norm = std::hypot(targets_.gradient_norm, norm(target.exact.values));
      }
      const bool is_last = i + 1 == r.blocks.size();
      const Role role = is_last ? Role::statistic : Role::activation;
      const Target& output =
          add({step_, kind, name, occurrence}, role, r.blocks[i].value, p.blocks[i].value);
      if (is_last) loss.token_noise = std::max(output.noise, loss.token_noise);
      if (!r.blocks[i].gradient.values.empty())
        add({step_, Kind::activation_gradient, name}, role, r.blocks[i].gradient,
            p.blocks[i].gradient);
    }
    if (weight != trained.end()) throw std::logic_error(weight->name + " belongs to no block");
  }

  PassTargets finish() {
    LossTarget& loss = targets_.loss;
    if (precision_ != Precision::fp64) loss.bias = relative_error(rounded_loss_, loss.exact);
    loss.exact /= loss.tokens;
    std::vector<double> alignments;
    for (const auto& [key, target] : targets_.tensors) {
      if (key.kind == Kind::gradient && std::isfinite(target.bias))
        alignments.push_back(target.bias / target.noise);
    }
    for (auto& [key, target] : targets_.tensors) {
      if (key.kind == Kind::gradient)
        target.alignment = norm(alignments) / std::sqrt(std::max<Index>(1, std::ssize(alignments)));
      if (loss.repeats >= 2) target.samples = loss.tokens / loss.repeats;
    }
    return std::move(targets_);
  }

 private:
  // Takes the arrays.
  const Target& add(const TensorKey& key, Role role, Array& r, Array& p) {
    TensorSpec spec{key, dtype_of(role, working_dtype(precision_)), r.shape, role,
                    static_cast<int>(targets_.tensors.size())};
    return targets_.tensors[key] =
               calibrate(std::move(spec), precision_, std::exchange(r, {}), std::exchange(p, {}));
  }

  int step_;
  Precision precision_;
  ThreadPool& pool_;
  PassTargets targets_;
  double rounded_loss_ = 0;
};

std::uint64_t key_of(Kind kind, int step, const RecordedWeights& weights, Precision precision) {
  return hash_more(hash_more(hash_more(weights.hash, name_of(kind)), name_of(precision)), step);
}

}  // namespace

Oracle::Oracle(const Workload& workload, const SeedData& seed, Maker maker,
               const std::set<Precision>& precisions, const MemoryBudget& memory, ThreadPool& pool,
               Progress& progress)
    : workload_(workload),
      seed_(seed),
      maker_(maker),
      jobs_(memory.jobs),
      pool_(pool),
      progress_(progress),
      passes_(memory.remembered_passes, pool) {
  train_freely(precisions);
}

const Oracle::Spread& Oracle::spread(Precision precision) {
  const std::lock_guard lock(mutex_);
  if (!spreads_.contains(precision)) train_freely({precision});
  return spreads_.at(precision);
}

void Oracle::train_freely(const std::set<Precision>& precisions) {
  // Run 0 is the exact one, and each precision's jittered runs follow.
  const std::vector<Precision> listed(precisions.begin(), precisions.end());
  const int draws = jittered_runs(workload_.training.steps);
  const bool keeps_weights = precisions.contains(Precision::fp64);
  std::vector<reference::Run> runs(1 + draws * listed.size());
  Progress::Task task(progress_, "reference", std::ssize(runs) * workload_.training.steps);
  pool_.for_each(std::ssize(runs), jobs_, [&](Index i) {
    const Precision precision = i == 0 ? Precision::fp64 : listed[(i - 1) / draws];
    const reference::Jitter jitter{i == 0 ? 0 : limits_of(precision).jitter,
                                   static_cast<int>(i % draws),
                                   maker_ == Maker::trainer && precision != Precision::fp64};
    runs[i] = reference::train(workload_, seed_, precision, jitter, pool_, [&] { task.advance(); });
    if (!keeps_weights || i > kLeastJitteredRuns) runs[i].final_weights.clear();
  });

  if (spreads_.empty()) curves_ = runs.front().curves;
  for (auto& [name, weight] : runs.front().final_weights)
    final_weights_[name] = {.exact = std::move(weight), .source = "the free-running reference"};
  auto run = runs.begin() + 1;
  for (const Precision precision : listed) {
    Spread& spread = spreads_[precision];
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
    spread.band = band_of_reference(curves_, jittered, precision);
    for (auto& [step, limit] : spread.band.limit[Metric::grad_norm])
      limit += spread.norm_slack[step];
  }
}

std::set<int> Oracle::default_checked_steps(const Case& one) const {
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

std::shared_ptr<const PassTargets> Oracle::training(int step, const RecordedWeights& weights,
                                                    Precision precision) {
  return passes_.get(key_of(Kind::activation, step, weights, precision), [&] {
    const Batch batch = seed_.batches->train(step, {0, workload_.data.global_batch});
    std::vector<WeightSpec> trained = weights_of(workload_.model);
    std::erase_if(trained, [](const WeightSpec& weight) { return weight.frozen; });
    PassBuilder pass(step, precision, pool_);
    pass.add(batch, Kind::activation, 0, trained, [&](Precision each) {
      return reference::gradients(workload_, weights.arrays, batch, step,
                                  {each, reference::Keep::block_outputs}, pool_);
    });
    return pass.finish();
  });
}

std::shared_ptr<const PassTargets> Oracle::validation(int step, const RecordedWeights& weights,
                                                      Precision precision) {
  return passes_.get(key_of(Kind::validation_activation, step, weights, precision), [&] {
    PassBuilder pass(step, precision, pool_);
    for (int i = 0; i < seed_.batches->validation_batches(); ++i) {
      const Batch batch = seed_.batches->validation(i, {0, workload_.data.global_batch});
      pass.add(batch, Kind::validation_activation, i, {}, [&](Precision each) {
        return reference::forward(workload_, weights.arrays, batch,
                                  {each, reference::Keep::block_outputs}, pool_);
      });
    }
    return pass.finish();
  });
}

}  // namespace parity
