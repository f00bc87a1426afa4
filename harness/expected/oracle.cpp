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

double jitter_size(Dtype dtype) { return unit_roundoff(dtype) * (dtype == Dtype::bf16 ? 0.5 : 2); }

// The reference in fp64 and in the working precision, for which fp32 stands in if that is fp64.
class Evaluations {
 public:
  Evaluations(int step, Dtype working, ThreadPool& pool,
              const std::function<Evaluation(Dtype)>& evaluate)
      : step_(step), working_(working), runs_(2) {
    pool.for_each(std::ssize(runs_), [&](Index i) {
      runs_[i] = evaluate(i == 0 ? Dtype::fp64 : std::max(working, Dtype::fp32));
    });
  }

  Index blocks() const { return std::ssize(runs_.front().blocks); }
  const std::string& block_name(Index i) const { return runs_.front().blocks[i].name; }
  double loss_sum() const { return runs_.front().loss_sum; }
  Index loss_terms() const { return runs_.front().loss_terms; }

  // Each of these can be taken once.
  Target block(Index i, Kind kind, int occurrence = 0) {
    const auto field = kind == Kind::activation_gradient ? &reference::BlockOutput::gradient
                                                         : &reference::BlockOutput::value;
    const Dtype dtype =
        block_name(i) == reference::kTokenLosses ? master_dtype(working_) : working_;
    return target({step_, kind, block_name(i), occurrence}, dtype, runs_.front().blocks[i].*field,
                  runs_.back().blocks[i].*field);
  }

  Target gradient(const std::string& name) {
    return target({step_, Kind::gradient, name}, master_dtype(working_),
                  runs_.front().gradients.at(name), runs_.back().gradients.at(name));
  }

 private:
  Target target(TensorKey key, Dtype dtype, Array& r, Array& p) const {
    TensorSpec spec{std::move(key), dtype, r.shape};
    return calibrate(std::move(spec), working_, std::exchange(r, {}), std::exchange(p, {}));
  }

  int step_;
  Dtype working_;
  std::vector<Evaluation> runs_;
};

// Adds one batch's block outputs, and its share of the loss. finish_loss() follows the last.
void add_forward(Evaluations& both, Kind kind, int occurrence, PassTargets& targets) {
  for (Index i = 0; i < both.blocks(); ++i) {
    targets.forward.push_back(both.block(i, kind, occurrence));
  }
  LossTarget& loss = targets.loss;
  loss.exact += both.loss_sum();
  loss.tokens += both.loss_terms();
  loss.token_noise = std::max(targets.forward.back().noise, loss.token_noise);
}

void finish_loss(LossTarget& loss, Dtype working) {
  loss.working = working;
  loss.exact /= static_cast<double>(loss.tokens);
}

std::uint64_t key_of(Kind kind, int step, const RecordedWeights& weights, Dtype dtype) {
  return hash_more(hash_more(hash_more(weights.hash, name_of(kind)), name_of(dtype)), step);
}

}  // namespace

Oracle::Oracle(const Workload& workload, const SeedData& seed, const std::set<Dtype>& dtypes,
               const MemoryBudget& memory, ThreadPool& pool)
    : workload_(workload), seed_(seed), pool_(pool), passes_(memory.remembered_passes, pool) {
  // Run 0 is the exact one, and each dtype's jittered runs follow.
  const std::vector<Dtype> listed(dtypes.begin(), dtypes.end());
  const int draws = jittered_runs(workload.training.steps);
  std::vector<reference::Run> runs(1 + draws * listed.size());
  pool.for_each(std::ssize(runs), memory.jobs, [&](Index i) {
    const Dtype dtype = i == 0 ? Dtype::fp64 : listed[(i - 1) / draws];
    const reference::Jitter jitter{i == 0 ? 0 : jitter_size(dtype), static_cast<int>(i % draws)};
    runs[i] = reference::train(workload, seed, dtype, jitter, pool);
    if (dtype != Dtype::fp64 || !dtypes.contains(Dtype::fp64) || i > kLeastJitteredRuns) {
      runs[i].final_weights.clear();
    }
  });

  curves_ = runs.front().curves;
  final_weights_ = std::move(runs.front().final_weights);
  auto run = runs.begin() + 1;
  for (const Dtype dtype : listed) {
    std::vector<Curves> jittered;
    for (int draw = 0; draw < draws; ++draw, ++run) {
      jittered.push_back(run->curves);
      for (const auto& [name, weight] : run->final_weights) {
        drifts_[name] =
            std::max(drifts_[name], relative_error(weight.values, final_weights_.at(name).values));
      }
    }
    bands_[dtype] = calibrate_curves(curves_, jittered, dtype);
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
                                                    Dtype dtype) {
  return passes_.get(key_of(Kind::activation, step, weights, dtype), [&] {
    const Batch batch = seed_.batches->train(step, {0, workload_.data.global_batch});
    Evaluations both(step, dtype, pool_, [&](Dtype precision) {
      return reference::gradients(workload_, weights.arrays, batch, step,
                                  {precision, reference::Keep::block_outputs}, pool_);
    });
    PassTargets targets;
    add_forward(both, Kind::activation, 0, targets);
    finish_loss(targets.loss, dtype);

    std::vector<WeightSpec> pending = weights_of(workload_.model);
    std::erase_if(pending, [](const WeightSpec& weight) { return weight.frozen; });
    for (Index i = both.blocks() - 1; i >= 0 && !pending.empty(); --i) {
      targets.backward.push_back(both.block(i, Kind::activation_gradient));
      while (!pending.empty() && lies_in(pending.back().name, both.block_name(i))) {
        targets.backward.push_back(both.gradient(pending.back().name));
        targets.backward.back().is_lookup = pending.back().name == "model.embed_tokens.weight" &&
                                            !workload_.model.tie_word_embeddings;
        pending.pop_back();
      }
    }
    if (!pending.empty()) throw std::logic_error(pending.back().name + " belongs to no block");
    return targets;
  });
}

std::shared_ptr<const PassTargets> Oracle::validation(int step, const RecordedWeights& weights,
                                                      Dtype dtype) {
  return passes_.get(key_of(Kind::validation_activation, step, weights, dtype), [&] {
    PassTargets targets;
    for (int i = 0; i < seed_.batches->validation_batches(); ++i) {
      const Batch batch = seed_.batches->validation(i, {0, workload_.data.global_batch});
      Evaluations both(step, dtype, pool_, [&](Dtype precision) {
        return reference::forward(workload_, weights.arrays, batch,
                                  {precision, reference::Keep::block_outputs}, pool_);
      });
      add_forward(both, Kind::validation_activation, i, targets);
    }
    finish_loss(targets.loss, dtype);
    return targets;
  });
}

}  // namespace parity
