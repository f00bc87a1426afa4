#include "harness/expected/reference.h"

#include <fmt/format.h>

#include "core/hash.h"
#include "core/text.h"
#include "harness/expected/coverage_notes.h"

namespace parity {
namespace {

// The engine logs no gradient norm for a step that it skips.
SkippedSteps skipped_in(const Run& run, const Claim& claim, Maker maker) {
  SkippedSteps skipped;
  if (maker != Maker::engine || claim.one.layout.dtype != Dtype::fp16) return skipped;
  for (const auto& [step, loss] : run.log.curves[Metric::loss]) {
    if (!run.log.curves[Metric::grad_norm].contains(step)) skipped.steps.insert(step);
  }
  return skipped;
}

// One token that goes to other experts changes all of these, but not the gradients' scale.
bool could_be_from_a_tie(const Finding& finding) {
  constexpr double kMostScaleError = 0.1;
  if (!finding.measurement) return false;
  const auto [rule, error, limit] = *finding.measurement;
  if (rule == Rule::scale) return error <= kMostScaleError;
  return std::isfinite(error) && rule != Rule::own_norm && rule != Rule::optimizer &&
         rule != Rule::bf16_share;
}

class RestartedReference final : public Expected {
 public:
  RestartedReference(const Run& run, const Claim& claim, Oracle& oracle)
      : run_(run),
        claim_(claim),
        oracle_(oracle),
        skipped_(skipped_in(run, claim, oracle.maker())),
        spread_(oracle.spread(claim.precision, skipped_)),
        training_(oracle.workload().training),
        weights_(weights_of(oracle.workload().model)),
        master_(master_dtype(claim.one.layout.dtype)),
        is_engine_(oracle.maker() == Maker::engine) {}

  Terms terms() const override {
    const Layout& layout = claim_.one.layout;
    return {"the reference",
            claim_.precision,
            is_engine_ ? std::optional(CallDtypes{layout.dtype, layout.exact}) : std::nullopt,
            /*lists_all_tensors=*/true,
            rule(),
            /*draws_again=*/claim_.precision != Precision::fp64};
  }

  std::set<int> steps() const override { return training_.all_steps(); }

  Outline outline(int step) override {
    step_ = step;
    restarted_.clear();
    ties_ = 0;
    is_needless_skip_ = false;
    const Layout& layout = claim_.one.layout_at(step);
    Outline outline{
        .ranks = layout.world(),
        .gradient_terms = Index{layout.dp} * layout.fsdp * layout.cp * layout.microbatches,
        .recomputes = is_engine_ && layout.recompute,
        .is_finite = band().limit[Metric::grad_norm].contains(step),
        .is_skipped = skipped_.contains(step),
        .norm_slack = spread_.norm_slack.contains(step) ? spread_.norm_slack.at(step) : 0};
    if (step > 0) outline.metrics = {Metric::loss};
    if (step > 0 && !outline.is_skipped) outline.metrics.push_back(Metric::grad_norm);
    if (training_.validates_after(step)) outline.metrics.push_back(Metric::val_loss);
    for (const WeightSpec& weight : weights_) {
      if (!is_recorded(weight)) continue;
      WeightOutline& own = outline.weights.emplace_back();
      own.is_balanced = oracle_.workload().balances(weight.name);
      for (const Slot& slot : slots_of(weight.frozen)) {
        own.start.push_back(spec_of(weight, slot.start));
        if (step > 0) own.end.push_back(spec_of(weight, slot.end));
      }
      if (!weight.frozen) own.gradient = spec_of(weight, Kind::gradient);
    }
    return outline;
  }

  std::optional<std::vector<TensorSpec>> begin(Pass pass, StepRecord& run) override {
    pass_.reset();
    const Draws draws = std::exchange(draws_, Draws::one);
    if (!claim_.checked_steps.contains(step_)) return std::nullopt;
    if (pass == Pass::final_weights) return final_weights();
    if (pass == Pass::update) return std::nullopt;
    const bool trains = pass == Pass::training;
    if (!trains && !training_.validates_after(step_)) return std::nullopt;
    auto recorded = recorded_pass(run, trains);
    if (!recorded) return std::nullopt;
    if (trains) {
      pass_ = oracle_.training(step_, *recorded, claim_.precision, draws);
      restarted_ = {{Metric::loss, pass_->loss.exact}, {Metric::grad_norm, pass_->gradient_norm}};
      if (skipped_.contains(step_)) is_needless_skip_ = !comes_near_overflow(*std::move(recorded));
    } else {
      pass_ = oracle_.validation(step_, *recorded, claim_.precision, draws);
      restarted_[Metric::val_loss] = pass_->loss.exact;
      validation_checked_ = true;
    }
    std::vector<TensorSpec> specs;
    for (const auto& [key, target] : pass_->tensors) {
      if (key.kind == Kind::gradient) {
        specs.emplace_back(target.spec).dtype = master_;
      } else if (is_engine_) {  // another trainer records no activations
        specs.push_back(target.spec);
      }
    }
    for (const auto& [key, chosen] : pass_->routes) {
      const Target& scores = scores_of(key);
      if (is_engine_) {
        specs.emplace_back(routing_spec(key)).place = scores.spec.place;
      } else if (draws == Draws::one) {
        ties_ += count_ties(chosen, scores, rule());
      }
    }
    return specs;
  }

  void draw_again() override { draws_ = Draws::several; }

  std::optional<Bits> bits(const TensorSpec& spec) override {
    if (step_ != training_.first_step() || !is_start(spec.key.kind)) return std::nullopt;
    const Box box = Box::whole(spec.shape);
    if (spec.key.kind != Kind::start_weight)
      return Bits{Check::state, hash_of(HostTensor::zeros(master_, spec.shape), box), "zero"};
    const HostTensor seed = narrow(widen(oracle_.seed().weights.at(spec.key.name)), master_);
    return Bits{Check::state, hash_of(seed, box), "the seed's"};
  }

  std::shared_ptr<const Target> target(const TensorSpec& spec) override {
    return {pass_, spec.key.kind == Kind::weight ? &oracle_.final_weight(spec.key.name)
                   : is_routing(spec.key.kind)   ? &scores_of(spec.key)
                                                 : &pass_->tensors.at(spec.key)};
  }

  std::optional<LossTarget> loss() override { return pass_->loss; }

  Update update(const WeightOutline& weight, const GradientNorms& norms) override {
    const TrainingConfig& hp = training_;
    const std::string& name = weight.start.front().key.name;
    if (weight.is_balanced) return BiasUpdate{master_, pass_->biases.at(name), hp.bias_update_rate};
    if (!norms.logged) return {};
    const double decay = hp.decay_of(name);
    const int count = skipped_.update_at(step_);
    const AdamWStep update{master_, count, hp.lr_at(count), hp.beta1,      hp.beta2,
                           hp.eps,  decay, hp.clip_norm,    *norms.logged, !is_engine_};
    clipping_checked_ = clipping_checked_ || update.clip_factor() < 1;
    return update;
  }

  std::optional<double> restarted(Metric metric) const override {
    return restarted_.contains(metric) ? std::optional(restarted_.at(metric)) : std::nullopt;
  }

  const CurveBand& band() const override { return spread_.band; }

  void explain(int step, Judgement& judgement) override {
    if (is_needless_skip_) {
      judgement.fail(
          {{Check::gradient, step},
           {fmt::format("a gradient is NaN or infinite, so the loss scaler skips this step; the "
                        "reference's are finite even at {} times its scale of {:g}",
                        kOverflowMargin, loss_scale())}});
    }
    if (ties_ == 0) return;
    std::vector<Finding> findings = judgement.withdraw(step);
    if (!findings.empty() && std::ranges::all_of(findings, could_be_from_a_tie)) {
      return judgement.doubt(fmt::format(
          "step {} differs from the reference, but round-off could send {} to other experts, and "
          "the recorder keeps no choices; parity verify follows them",
          step, counted(ties_, "token")));
    }
    for (Finding& finding : findings) judgement.fail(std::move(finding));
  }

  void conclude(Judgement& judgement) const override {
    if (run_.trace == nullptr) return;
    if (std::ssize(skipped_.steps) == training_.steps) {
      judgement.doubt("the gradients overflowed at every step; lower training.loss_scale");
    } else if (!skipped_.steps.empty()) {
      judgement.note(fmt::format(
          "the gradients overflowed in {}, which the loss scaler skipped: {}",
          counted(std::ssize(skipped_.steps), "step"), fmt::join(skipped_.steps, ", ")));
    }
    if (!is_engine_ && training_.bias_update_rate > 0) {
      judgement.doubt(
          "the recorder keeps no router's bias, so only step 1 was judged by tensors; parity "
          "verify judges the others");
    }
    if (!is_engine_) judgement.coverage().left_out["activations"] = "the recorder keeps none";
    if (judgement.count() > 0) return;
    for (std::string& note : coverage_notes(oracle_.workload(), oracle_.seed(), claim_.one))
      judgement.note(std::move(note));
    if (!clipping_checked_ && std::isfinite(training_.clip_norm))
      judgement.note(
          "no checked step clipped its gradients; lower training.clip_norm to test that");
    if (run_.log.curves[Metric::val_loss].empty()) {
      judgement.note("no step validates; set training.validate_every to test validation");
    } else if (!validation_checked_) {
      judgement.note("no checked step validates, so validation was judged by its loss alone");
    }
  }

 private:
  // Ranks that each round their own term of a sum can overflow a little sooner.
  static constexpr double kOverflowMargin = 4;

  const RoutingRule& rule() const { return oracle_.workload().model.experts.routing; }
  double loss_scale() const {
    return is_engine_ ? skipped_.loss_scale_at(step_, training_, claim_.one.layout.dtype) : 1;
  }
  // To another trainer, a router's bias is a buffer.
  bool is_recorded(const WeightSpec& weight) const {
    return is_engine_ || weight.role != Role::balance;
  }

  bool comes_near_overflow(RecordedPass recorded) const {
    recorded.loss_scale *= kOverflowMargin;
    return oracle_.overflows(step_, recorded);
  }

  const Target& scores_of(TensorKey key) const {
    key.kind = forward_kinds_of(key.kind).router_scores;
    return pass_->tensors.at(key);
  }

  TensorSpec routing_spec(const TensorKey& key) const {
    const DataConfig& data = oracle_.workload().data;
    return {key,
            Dtype::int64,
            {data.global_batch, data.positions(), rule().per_token},
            Role::statistic};
  }

  TensorSpec spec_of(const WeightSpec& weight, Kind kind) const {
    return {TensorKey{step_, kind, weight.name}, master_, weight.shape, weight.role};
  }

  // Only in fp64 does a run stay close enough to the free-running reference.
  std::optional<std::vector<TensorSpec>> final_weights() const {
    if (step_ != training_.steps || claim_.precision != Precision::fp64) return std::nullopt;
    std::vector<TensorSpec> specs;
    for (const WeightSpec& weight : weights_) {
      if (is_recorded(weight)) specs.push_back(spec_of(weight, Kind::weight));
    }
    return specs;
  }

  std::optional<RecordedPass> recorded_pass(StepRecord& run, bool trains) const {
    RecordedPass recorded{.loss_scale = trains ? loss_scale() : 1};
    const auto read = [&](const TensorSpec& spec, NamedArrays& arrays) {
      auto tensor = run.values(spec);
      if (tensor) arrays[spec.key.name] = std::move(tensor->array);
      recorded.hash = hash_more(recorded.hash, run.hash(spec).value_or(0));
      return tensor.has_value();
    };
    const Kind kind = trains || step_ == 0 ? Kind::start_weight : Kind::weight;
    for (const WeightSpec& weight : weights_) {
      if (is_recorded(weight)) {
        if (!read(spec_of(weight, kind), recorded.weights)) return std::nullopt;
      } else if (oracle_.workload().balances(weight.name) && (step_ > 1 || kind == Kind::weight)) {
        return std::nullopt;
      } else {
        recorded.weights[weight.name] = widen(oracle_.seed().weights.at(weight.name));
      }
    }
    const int batches = trains ? 1 : oracle_.seed().batches->validation_batches();
    for (int i = 0; i < batches && is_engine_; ++i) {
      NamedArrays& routes = recorded.routes.emplace_back();
      const Kind routing = (trains ? kTrainingKinds : kValidationKinds).routing;
      for (const std::string& layer : oracle_.workload().model.experts.layers)
        read(routing_spec({step_, routing, router_of(layer), i}), routes);
    }
    return recorded;
  }

  const Run& run_;
  const Claim& claim_;
  Oracle& oracle_;
  SkippedSteps skipped_;
  const Oracle::Spread& spread_;
  const TrainingConfig& training_;
  std::vector<WeightSpec> weights_;
  Dtype master_;
  bool is_engine_;
  int step_ = 0;
  Draws draws_ = Draws::one;
  std::shared_ptr<const PassTargets> pass_;
  std::map<Metric, double> restarted_;
  Index ties_ = 0;  // in this step, of a run whose choices are unknown
  bool is_needless_skip_ = false;
  bool clipping_checked_ = false;
  bool validation_checked_ = false;
};

}  // namespace

void judge_by_reference(const Run& run, const Claim& claim, Oracle& oracle, CaseResult& result,
                        std::vector<Finding> known) {
  RestartedReference expected(run, claim, oracle);
  result.reference_curves = expected.band().expected.curves;
  result.limits = expected.band().limit;
  Progress::Task task(oracle.progress(), "judging", std::ssize(expected.steps()));
  judge(run, expected, result, {std::move(known), [&] { task.advance(); }});
}

void conclude(CaseResult& result, const Layout& layout, std::vector<NamedSize> sizes) {
  for (const LayoutKey& key : layout_keys()) {
    if (key.size != nullptr) sizes.push_back({key.noun, layout.*key.size});
  }
  const Index data_ranks = Index{layout.dp} * layout.fsdp;
  for (const NamedSize& product : {NamedSize{"DP × FSDP", data_ranks},
                                   {"DP × FSDP × CP", data_ranks * layout.cp},
                                   {"TP × CP", Index{layout.tp} * layout.cp},
                                   {"DP × FSDP × microbatches", data_ranks * layout.microbatches},
                                   {"the number of ranks", layout.world()}}) {
    if (std::ranges::count(sizes, product.size, &NamedSize::size) == 0) sizes.push_back(product);
  }
  result.judgement.conclude(sizes);
}

}  // namespace parity
