#include "harness/expected/restart.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "harness/expected/pooled_noise.h"
#include "reference/training.h"

namespace parity {
namespace {

using reference::Evaluation;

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
  using Evaluate = std::function<Evaluation(const reference::Options&)>;

  PassBuilder(const Restart& restart, const reference::Disturbance& disturb)
      : workload_(restart.workload),
        step_(restart.step),
        recorded_(restart.recorded),
        disturb_(disturb),
        precision_(restart.precision),
        emulation_(std::max(restart.emulation, Precision::fp32)),
        pool_(restart.pool),
        targets_{.loss = {restart.precision}} {}

  // Adds a batch's share of the loss and its tensors: those of the backward pass too, if it has
  // any.
  void add(const Batch& batch, const ForwardKinds& kinds, int occurrence,
           std::vector<WeightSpec> trained, const Evaluate& evaluate) {
    const NamedArrays routes = routes_to_follow(occurrence, evaluate);
    std::array<Evaluation, 2> runs;
    // The pass in fp64 takes twice as long, so few threads finish sooner by sharing each pass.
    const bool has_threads_for_both = pool_.threads() > reference::parts_of(workload_);
    pool_.for_each(2, has_threads_for_both ? 2 : 1, [&](Index i) {
      runs.at(i) = evaluate({.precision = i == 0 ? Precision::fp64 : emulation_,
                             .keep = reference::Keep::block_outputs,
                             .disturb = disturb_,
                             .routes = &routes,
                             .loss_scale = recorded_.loss_scale});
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
      if (const std::string router = router_of(name); r.routes.contains(router))
        add_router({step_, kinds.routing, router, occurrence}, r.routes.at(router),
                   p.routes.at(router), !r.blocks[i].gradient.values.empty());
      const bool is_last = i + 1 == r.blocks.size();
      const Role role = is_last ? Role::statistic : Role::activation;
      const Target& output = add({step_, kinds.activation, name, occurrence}, role,
                                 r.blocks[i].value, p.blocks[i].value);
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
  // Where the candidate has recorded none, both runs follow those of fp64.
  NamedArrays routes_to_follow(int batch, const Evaluate& evaluate) const {
    if (!recorded_.routes.empty()) return recorded_.routes.at(batch);
    NamedArrays routes;
    if (!workload_.model.experts) return routes;
    for (auto& [router, own] : evaluate({}).routes) routes[router] = std::move(own.chosen);
    return routes;
  }

  void add_router(const TensorKey& key, reference::Routes& r, reference::Routes& p,
                  bool has_gradient) {
    if (const std::string name = std::string(key.name).append(kRouterBias);
        key.kind == Kind::routing && workload_.balances(name)) {
      reference::balance(targets_.biases[name] = recorded_.weights.at(name), r, workload_.training,
                         master_dtype(precision_));
    }
    targets_.routes[key] = std::move(r.chosen);
    add({key.step, forward_kinds_of(key.kind).router_scores, key.name, key.occurrence},
        Role::statistic, r.scores, p.scores);
    if (has_gradient && workload_.training.balancing_loss != Balancing::none) {
      add({key.step, Kind::balancing_gradient, key.name}, Role::statistic, r.balancing_gradient,
          p.balancing_gradient);
    }
  }

  // Takes the arrays.
  const Target& add(const TensorKey& key, Role role, Array& r, Array& p) {
    TensorSpec spec{key, dtype_of(role, working_dtype(precision_)), r.shape, role,
                    static_cast<int>(targets_.tensors.size())};
    return targets_.tensors[key] =
               calibrate(std::move(spec), precision_, std::exchange(r, {}), std::exchange(p, {}));
  }

  const Workload& workload_;
  int step_;
  const RecordedPass& recorded_;
  const reference::Disturbance& disturb_;
  Precision precision_;
  Precision emulation_;
  ThreadPool& pool_;
  PassTargets targets_;
  double rounded_loss_ = 0;
};

PassTargets build_targets(const Restart& restart, const std::function<void(PassBuilder&)>& fill) {
  constexpr int kMoreDraws = 8;
  const auto draw_with = [&](const reference::Disturbance& disturb) {
    PassBuilder pass(restart, disturb);
    fill(pass);
    return pass.finish();
  };
  PassTargets targets = draw_with({});
  if (restart.draws == Draws::one) return targets;
  // Both precisions start from the same jittered weights, so only the rounding is new.
  pool_noise(targets, kMoreDraws, [&](int draw) {
    const auto jitter = reference::disturbance_of({limits_of(restart.precision).jitter, draw},
                                                  restart.workload.seed, restart.step);
    return draw_with([&](const std::string& name, Index first, std::span<double> weight) {
      jitter(name, first, weight);
      for (double& value : weight) value = round_to(master_dtype(restart.precision), value);
    });
  });
  return targets;
}

}  // namespace

PassTargets training_targets(const Restart& restart) {
  const Workload& workload = restart.workload;
  const Batch batch = restart.batches.train(restart.step, {0, workload.data.global_batch});
  std::vector<WeightSpec> trained = weights_of(workload.model);
  std::erase_if(trained, [](const WeightSpec& weight) { return weight.frozen; });
  return build_targets(restart, [&](PassBuilder& pass) {
    pass.add(batch, kTrainingKinds, 0, trained, [&](const reference::Options& options) {
      return reference::gradients(workload, restart.recorded.weights, batch, restart.step, options,
                                  restart.pool);
    });
  });
}

PassTargets validation_targets(const Restart& restart) {
  const Workload& workload = restart.workload;
  return build_targets(restart, [&](PassBuilder& pass) {
    for (int i = 0; i < restart.batches.validation_batches(); ++i) {
      const Batch batch = restart.batches.validation(i, {0, workload.data.global_batch});
      pass.add(batch, kValidationKinds, i, {}, [&](const reference::Options& options) {
        return reference::forward(workload, restart.recorded.weights, batch, options, restart.pool);
      });
    }
  });
}

}  // namespace parity
