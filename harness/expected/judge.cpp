#include "harness/expected/judge.h"

#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "compare/gradient_rules.h"
#include "compare/log_rules.h"
#include "compare/protocol.h"
#include "compare/state_chain.h"
#include "compare/update_rule.h"
#include "core/hash.h"
#include "harness/candidates/recorded_run.h"
#include "harness/expected/coverage_notes.h"

namespace parity {
namespace {

using StateKinds = std::array<Kind, 3>;

StateChain chain_from_seed(const Weights& weights, Dtype master) {
  StateChain chain;
  for (const auto& [name, weight] : weights) {
    const Box box = Box::whole(weight.shape);
    const std::uint64_t zeros = hash_of(HostTensor::zeros(master, weight.shape), box);
    chain.start_from(Kind::start_weight, name, hash_of(narrow(widen(weight), master), box),
                     "the seed's");
    chain.start_from(Kind::start_exp_avg, name, zeros, "zero");
    chain.start_from(Kind::start_exp_avg_sq, name, zeros, "zero");
  }
  return chain;
}

std::optional<Finding> first_call_in_wrong_dtype(const Trace& trace, const Layout& layout,
                                                 Coverage& coverage) {
  std::optional<Finding> first;
  trace.for_each_call([&](const Call& call) {
    if (!first) first = find_wrong_dtype(call, layout.dtype, layout.exact);
  });
  if (first) ++coverage.agreement["call"].wrong_dtype;
  return first;
}

// Walks a run in the order in which data flows, so that causes are found before their effects.
class Judge {
 public:
  Judge(const Trace& trace, const Candidate& candidate, Oracle& oracle, CaseResult& result)
      : trace_(trace),
        candidate_(candidate),
        dtype_(candidate.precision),
        master_(master_dtype(candidate.one.layout.dtype)),
        training_(oracle.workload().training),
        weights_(weights_of(oracle.workload().model)),
        oracle_(oracle),
        result_(result),
        judgement_(result.judgement),
        logged_(trace),
        chain_(chain_from_seed(oracle.seed().weights, master_)) {}

  void run(std::vector<Finding> causes) {
    result_.curves = logged_.curves();
    std::optional<Finding> protocol_fault = first_protocol_fault(trace_, judgement_.coverage());
    if (auto violation = first_violation(trace_.violations())) causes.push_back(*violation);
    if (auto wrong = candidate_.is_engine ? first_call_in_wrong_dtype(trace_, candidate_.one.layout,
                                                                      judgement_.coverage())
                                          : std::nullopt)
      causes.push_back(*wrong);
    const auto report_causes = [&](int until_step) {
      const auto is_due = [&](const Finding& cause) { return cause.subject.step <= until_step; };
      for (const Finding& cause : causes) {
        if (is_due(cause)) judgement_.fail(cause);
      }
      std::erase_if(causes, is_due);
    };

    for (step_ = training_.first_step(); step_ <= training_.steps && is_finished(); ++step_) {
      if (protocol_fault && protocol_fault->subject.step <= step_) break;
      report_causes(step_);
      StepRecord record(trace_, step_, judgement_);
      judge_step(record);
    }
    if (protocol_fault) return judgement_.fail(*std::move(protocol_fault));
    report_causes(training_.steps);
    if (!trace_.complete()) {
      if (!result_.error) result_.error = fmt::format("the trace ends in step {}", step_);
      return;
    }
    result_.digest = digest();
    note_what_was_not_exercised();
  }

 private:
  const Layout& layout() const { return candidate_.one.layout_at(step_); }

  // A rank logs a step's last value after it has recorded all the step's tensors.
  bool is_finished() const {
    if (!candidate_.is_engine && step_ < trace_.last_step_of_all_files())
      return true;  // some may log nothing
    const Metric last = training_.validates_after(step_) ? Metric::val_loss : Metric::grad_norm;
    return trace_.complete() || logged_.ranks(last, step_) >= layout().world();
  }

  // Ranks that disagree on it are reported at its first use, after the tensors that it comes from.
  std::optional<double> logged(Metric metric) {
    if (!logged_in_step_.contains(metric))
      logged_in_step_[metric] = logged_.value(metric, step_, judgement_);
    return logged_in_step_[metric];
  }

  void judge_step(StepRecord& record) {
    logged_in_step_.clear();
    const bool checked = result_.checked_steps.contains(step_);
    record.require_ranks(layout().world());
    check_start_state(record);
    bool all_seen = true;
    if (step_ > 0) {
      all_seen = !checked || judge_training(record);
      remember_end_state(record);
      judge_curve_point(Metric::loss);
      judge_curve_point(Metric::grad_norm);
    }
    if (training_.validates_after(step_)) {
      if (checked && !judge_validation(record)) all_seen = false;
      judge_curve_point(Metric::val_loss);
    }
    if (checked && step_ == training_.steps && dtype_ == Dtype::fp64) {
      judge_final_weights(record);
    }
    if (all_seen) record.reject_unexpected([&](Kind kind) { return checked || is_state(kind); });
  }

  // Restarting the reference trusts the recorded state, so that state must be accounted for.
  void check_start_state(StepRecord& record) {
    for (const WeightSpec& weight : weights_) {
      for (const Kind kind : state_of(kStartState, weight.frozen))
        chain_.check_start(record, spec_of(weight, kind), judgement_);
    }
  }

  void remember_end_state(StepRecord& record) {
    for (const WeightSpec& weight : weights_) {
      bool unchanged = true;
      for (const Kind kind : state_of(kEndState, weight.frozen)) {
        unchanged = chain_.remember_end(record, spec_of(weight, kind)) && unchanged;
      }
      if (weight.frozen && !unchanged) {
        const TensorKey key{step_, Kind::weight, weight.name};
        judgement_.fail(
            {subject_of(Check::update, key), {weight.name + " is frozen, but has changed"}});
      }
      // An update that changes nothing was probably skipped. Only the values can tell.
      if (!weight.frozen && unchanged && !result_.suspect_step &&
          !result_.checked_steps.contains(step_)) {
        result_.suspect_step = step_;
      }
    }
  }

  // These two are false, after a finding, if the weights to restart the reference from are absent.
  bool judge_training(StepRecord& record) {
    const auto weights = recorded_weights(record, Kind::start_weight);
    if (!weights) return false;
    const auto targets = oracle_.training(step_, *weights, dtype_);
    judge_forward(record, *targets, Metric::loss);

    const Layout& now = layout();
    GradientRules together(step_, Index{now.dp} * now.fsdp * now.cp * now.microbatches, judgement_);
    NamedArrays gradients;
    for (const Target& target : targets->backward) {
      TensorSpec spec = target.spec;
      if (spec.key.kind == Kind::gradient) {
        spec.dtype = master_;
      } else if (!candidate_.is_engine) {
        continue;
      } else if (now.recompute) {
        check_recomputed(record, spec);
      }
      auto tensor = record.values(spec);
      if (!tensor) continue;
      judge_tensor(*tensor, target, judgement_);
      if (target.spec.key.kind != Kind::gradient) continue;
      together.add(*tensor, target);
      gradients[target.spec.key.name] = std::move(tensor->array);
    }
    together.judge_scale();
    const auto norm = logged(Metric::grad_norm);
    if (norm && std::ssize(gradients) == std::ranges::count(weights_, false, &WeightSpec::frozen)) {
      together.judge_norm(*norm, dtype_);
      judge_updates(record, gradients, *norm);
    }
    return true;
  }

  bool judge_validation(StepRecord& record) {
    const auto weights = recorded_weights(record, step_ == 0 ? Kind::start_weight : Kind::weight);
    if (!weights) return false;
    const auto targets = oracle_.validation(step_, *weights, dtype_);
    judge_forward(record, *targets, Metric::val_loss);
    validation_checked_ = true;
    return true;
  }

  // Else the gradient is that of another loss, as with other dropout masks.
  void check_recomputed(StepRecord& record, TensorSpec spec) {
    spec.key.kind = Kind::activation;
    const auto first = record.hash(spec);
    spec.key.occurrence = 1;
    const auto second = record.hash(spec);
    if (!first || !second || first == second) return;
    judgement_.fail({subject_of(Check::activation, spec.key),
                     {describe(spec.key) + " is not bit for bit the first one"}});
  }

  void judge_forward(StepRecord& record, const PassTargets& targets, Metric metric) {
    for (const Target& target : targets.forward) {
      if (!candidate_.is_engine) break;
      if (const auto tensor = record.values(target.spec)) judge_tensor(*tensor, target, judgement_);
    }
    if (const auto loss = logged(metric))
      judge_loss(metric, step_, *loss, targets.loss, judgement_);
  }

  void judge_updates(StepRecord& record, const NamedArrays& gradients, double norm) {
    const TrainingConfig& hp = training_;
    const UpdateSpec update{master_, step_,           hp.lr_at(step_), hp.beta1, hp.beta2,
                            hp.eps,  hp.weight_decay, hp.clip_norm,    norm};
    clipping_checked_ = clipping_checked_ || update.clip_factor() < 1;
    for (const WeightSpec& weight : weights_) {
      if (weight.frozen) continue;
      const auto before = recorded_state(record, weight, kStartState);
      const auto after = recorded_state(record, weight, kEndState);
      if (!before || !after) continue;
      judge_update(update, gradients.at(weight.name), *before, *after, judgement_);
    }
  }

  void judge_curve_point(Metric metric) {
    if (const auto value = logged(metric))
      judge_curve(metric, step_, *value, oracle_.band(dtype_), judgement_);
  }

  void judge_final_weights(StepRecord& record) {
    for (const WeightSpec& weight : weights_) {
      const auto tensor = record.values(spec_of(weight, Kind::weight));
      if (!tensor) continue;
      judge_final_weight(*tensor, oracle_.final_weight(weight.name), oracle_.drift(weight.name),
                         judgement_);
    }
  }

  TensorSpec spec_of(const WeightSpec& weight, Kind kind) const {
    return {TensorKey{step_, kind, weight.name}, master_, weight.shape};
  }

  std::optional<RecordedWeights> recorded_weights(StepRecord& record, Kind kind) const {
    RecordedWeights recorded;
    for (const WeightSpec& weight : weights_) {
      auto tensor = record.values(spec_of(weight, kind));
      if (!tensor) return std::nullopt;
      recorded.arrays[weight.name] = std::move(tensor->array);
      recorded.hash = hash_more(recorded.hash, record.hash(spec_of(weight, kind)).value_or(0));
    }
    return recorded;
  }

  std::optional<OptimizerState> recorded_state(StepRecord& record, const WeightSpec& weight,
                                               const StateKinds& kinds) const {
    auto m = record.values(spec_of(weight, kinds[1]));
    auto v = record.values(spec_of(weight, kinds[2]));
    auto w = record.values(spec_of(weight, kinds[0]));
    if (!w || !m || !v) return std::nullopt;
    return OptimizerState{*std::move(w), *std::move(m), *std::move(v)};
  }

  std::uint64_t digest() const {
    std::uint64_t hash = 0;
    for (const Metric metric : kMetrics) {
      for (const auto& [step, value] : logged_.curves()[metric]) {
        hash = hash_more(hash, std::bit_cast<std::uint64_t>(value));
      }
    }
    return chain_.digest(hash);
  }

  void note_what_was_not_exercised() {
    if (!judgement_.findings().empty()) return;
    if (logged_.curves()[Metric::loss].rbegin()->first > training_.steps) {
      judgement_.note(
          fmt::format("the steps after training.steps = {} were not judged", training_.steps));
    }
    for (std::string& gap : coverage_notes(oracle_.workload(), oracle_.seed(), candidate_.one))
      judgement_.note(std::move(gap));
    if (!clipping_checked_ && std::isfinite(training_.clip_norm)) {
      judgement_.note(
          "no checked step clipped its gradients; lower training.clip_norm to test that");
    }
    if (logged_.curves()[Metric::val_loss].empty()) {
      judgement_.note("no step validates; set training.validate_every to test validation");
    } else if (!validation_checked_) {
      judgement_.note("no checked step validates, so validation was judged by its loss alone");
    }
    note_unjudged_curves(oracle_.band(dtype_), judgement_);
  }

  const Trace& trace_;
  const Candidate& candidate_;
  Dtype dtype_;
  Dtype master_;
  const TrainingConfig& training_;
  std::vector<WeightSpec> weights_;
  Oracle& oracle_;
  CaseResult& result_;
  Judgement& judgement_;
  LoggedCurves logged_;
  std::map<Metric, std::optional<double>> logged_in_step_;
  StateChain chain_;
  int step_ = 0;
  bool clipping_checked_ = false;
  bool validation_checked_ = false;
};

}  // namespace

void judge_trace(const Trace& trace, const Candidate& candidate, Oracle& oracle, CaseResult& result,
                 std::vector<Finding> known) {
  Judge(trace, candidate, oracle, result).run(std::move(known));
}

void conclude(CaseResult& result, const Layout& layout) {
  const Index data_ranks = Index{layout.dp} * layout.fsdp;
  std::vector<NamedSize> sizes{
      {"the DP size", layout.dp}, {"the FSDP size", layout.fsdp},
      {"the TP size", layout.tp}, {"the CP size", layout.cp},
      {"the PP size", layout.pp}, {"the number of microbatches", layout.microbatches}};
  for (const NamedSize& product : {NamedSize{"DP × FSDP", data_ranks},
                                   {"DP × FSDP × CP", data_ranks * layout.cp},
                                   {"DP × FSDP × microbatches", data_ranks * layout.microbatches},
                                   {"the number of ranks", layout.world()}}) {
    if (std::ranges::count(sizes, product.size, &NamedSize::size) == 0) sizes.push_back(product);
  }
  result.judgement.conclude(sizes);
}

void judge_log(const Log& log, const Location& where, Dtype precision, const Oracle& oracle,
               CaseResult& result) {
  require_numbering(log, where, Numbering::steps);
  const CurveBand& band = oracle.band(precision);
  result.evidence = Evidence::curves;
  result.checked_steps.clear();
  result.curves = log.curves;
  if (!judge_log(log, band, result.judgement)) {
    throw InputError({where,
                      fmt::format("the log has a loss at none of the steps 1 to {}",
                                  oracle.workload().training.steps),
                      "log every step; if the log counts them from 0, give --first-step 0"});
  }
  for (const std::string& note : log.notes) result.judgement.note(note);
  note_curves_alone(log, band.reference, result.judgement);
  note_uncompared_curves(log, band.reference, result.judgement);
}

}  // namespace parity
