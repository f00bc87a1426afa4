#include "compare/baseline_rules.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "compare/curve_rules.h"
#include "compare/gradient_rules.h"
#include "compare/protocol.h"
#include "compare/state_chain.h"
#include "compare/update_rule.h"

namespace parity {
namespace {

bool is_start(Kind kind) { return std::ranges::count(kStartState, kind) > 0; }

// About twice what one step of a small Llama has, since both runs round.
double assumed_noise(Dtype working) {
  return working == Dtype::bf16 ? 0.02 : 32 * unit_roundoff(working);
}

double rms(const Array& x) {
  double squares = 0;
  for (const double value : x.values) squares += value * value;
  return std::sqrt(squares / static_cast<double>(std::max<std::size_t>(1, x.values.size())));
}

// A step's tensors in the order in which data flows. A recomputed one is a layout's own matter.
std::vector<TensorSpec> specs_in(const PieceIndex& index) {
  std::multimap<std::tuple<Kind, int, int>, TensorSpec> ordered;
  for (const auto& [key, pieces] : index) {
    if (key.kind == Kind::activation && key.occurrence > 0) continue;
    const StoredPiece& piece = pieces.front();
    const bool backward = key.kind == Kind::gradient || key.kind == Kind::activation_gradient;
    ordered.emplace(backward ? std::tuple(Kind::gradient, 0, -piece.place)
                             : std::tuple(key.kind, key.occurrence, piece.place),
                    TensorSpec{key, piece.dtype, piece.box.global});
  }
  std::vector<TensorSpec> specs;
  for (const auto& [place, spec] : ordered) specs.push_back(spec);
  return specs;
}

// One step of a run that is taken to be right, so that a fault in it is no finding.
class TrustedStep {
 public:
  TrustedStep(const Trace& trace, int step) : trace_(trace), record_(trace, step, faults_) {}

  const PieceIndex& index() const { return record_.index(); }
  std::uint64_t hash(const TensorSpec& spec) { return sound(record_.hash(as_stored(spec))); }
  Assembled values(const TensorSpec& spec) { return sound(record_.values(as_stored(spec))); }

 private:
  TensorSpec as_stored(TensorSpec spec) const {
    if (index().contains(spec.key)) spec.dtype = index().at(spec.key).front().dtype;
    return spec;
  }

  template <class T>
  T sound(std::optional<T> result) const {
    if (result && faults_.findings().empty()) return *std::move(result);
    const Finding& fault = faults_.findings().at(0);
    throw UnsoundTrace(
        trace_, fmt::format("in step {}, {}", fault.subject.step, fault.explanation.message));
  }

  const Trace& trace_;
  Judgement faults_;
  StepRecord record_;
};

class StepRules {
 public:
  StepRules(const Trace& run, const TraceBaseline& baseline, int step, Judgement& judgement)
      : baseline_(baseline),
        step_(step),
        judgement_(judgement),
        record_(run, step, judgement),
        base_(baseline.trace, step),
        specs_(specs_in(base_.index())) {
    // The two may have recorded values at other steps, and only the engine records activations.
    std::erase_if(specs_, [&](const TensorSpec& spec) {
      return !is_state(spec.key.kind) && !has(spec.key.kind);
    });
  }

  // Gives whether the two runs start the step with the same bits.
  bool check_start(StateChain& chain, bool is_first) {
    bool same = true;
    for (const TensorSpec& spec : specs_) {
      if (!is_start(spec.key.kind)) continue;
      if (is_first)
        chain.start_from(spec.key.kind, spec.key.name, base_.hash(spec), "the baseline's");
      chain.check_start(record_, spec, judgement_);
      same = same && record_.hash(spec) == base_.hash(spec);
    }
    for (const auto& [key, pieces] : record_.index()) {
      if (!is_state(key.kind) || base_.index().contains(key)) continue;
      judgement_.fail({subject_of(Check::shape, key),
                       {describe(key) + " was recorded, but the baseline has no such tensor"}});
    }
    return same;
  }

  bool has_values() const {
    return std::ranges::any_of(
        specs_, [](const TensorSpec& spec) { return spec.key.kind == Kind::gradient; });
  }

  void judge_bits() {
    for (const TensorSpec& spec : specs_) {
      if (is_start(spec.key.kind)) continue;
      bool same = record_.hash(spec) == base_.hash(spec);
      if (!same && !is_state(spec.key.kind)) {  // it may be in terms
        const auto tensor = record_.values(spec);
        same = tensor && tensor->array.values == base_.values(spec).array.values;
      }
      judgement_.measure(
          subject_of(Check::determinism, spec.key), {Rule::bits, same ? 0.0 : 1.0, 0},
          [&] { return Explanation{describe(spec.key) + " is not bit for bit the baseline's"}; });
    }
  }

  // The noise run has the baseline's weights only in the first step that trains.
  void judge_values(bool is_first) {
    if (is_first && baseline_.noise != nullptr) open_noise();
    const std::set<std::string> vanishing = vanishing_gradients();
    GradientRules together(step_, 1, judgement_);
    for (const TensorSpec& spec : specs_) {
      const Kind kind = spec.key.kind;
      if (is_start(kind) || kind == Kind::weight || kind == Kind::validation_activation) continue;
      if (vanishing.contains(spec.key.name)) continue;
      const auto tensor = record_.values(spec);
      if (!tensor) continue;
      const Target target = target_of(spec);
      judge_tensor(*tensor, target, judgement_);
      if (kind == Kind::gradient) together.add(*tensor, target);
    }
    together.judge_scale();
    for (const TensorSpec& spec : specs_) {
      if (spec.key.kind == Kind::weight) judge_weight(spec);
    }
  }

  void remember_end(StateChain& chain) {
    for (const TensorSpec& spec : specs_) {
      if (!is_state(spec.key.kind) || is_start(spec.key.kind)) continue;
      const TensorKey& key = spec.key;
      const auto fail = [&](const std::string& message) {
        judgement_.fail({subject_of(Check::update, key), {message}});
      };
      const bool unchanged = chain.remember_end(record_, spec);
      if (!unchanged && is_frozen(key.name)) fail(key.name + " is frozen, but has changed");
      if (!judgement_.findings().empty()) continue;
      if (unchanged && key.kind == Kind::exp_avg &&
          base_.hash(spec) !=
              base_.hash({{step_, Kind::start_exp_avg, key.name}, spec.dtype, spec.shape})) {
        fail(fmt::format("the optimizer left exp_avg of {} as it was, and the baseline's did not",
                         key.name));
      }
      if (key.kind == Kind::weight && !is_finite(spec)) fail(describe(key) + " is NaN or infinite");
    }
  }

 private:
  bool has(Kind kind) const {
    const auto first = record_.index().lower_bound({step_, kind});
    return first != record_.index().end() && first->first.kind == kind;
  }
  bool is_frozen(const std::string& name) const {
    return !base_.index().contains({step_, Kind::exp_avg, name});
  }

  // As far as its values were recorded.
  bool is_finite(const TensorSpec& spec) {
    if (!record_.index().at(spec.key).front().position) return true;
    const auto tensor = record_.values(spec);
    return !tensor || std::isfinite(rms(tensor->array));
  }

  void open_noise() {
    TrustedStep& noise = noise_.emplace(*baseline_.noise, step_);
    for (const TensorSpec& spec : specs_) {
      if (spec.key.kind != Kind::start_weight ||
          noise.values(spec).array.values == base_.values(spec).array.values)
        continue;
      throw UnsoundTrace(
          *baseline_.noise,
          fmt::format("the noise run starts from other values of {} than the baseline",
                      spec.key.name));
    }
  }

  Target target_of(const TensorSpec& spec) {
    Array base = base_.values(spec).array;
    const double squared = spec.key.kind == Kind::exp_avg_sq ? 2 : 1;
    Target target = noise_ ? calibrate(spec, baseline_.working, noise_->values(spec).array, base)
                           : assume_noise(spec, baseline_.working, std::move(base),
                                          squared * assumed_noise(baseline_.working));
    target.source = noise_ ? "the wider baseline" : "the baseline";
    return target;
  }

  // A gradient that is zero by the mathematics, like that of a key's bias, is nothing but
  // round-off.
  std::set<std::string> vanishing_gradients() {
    TrustedStep& finest = noise_ ? *noise_ : base_;
    std::multimap<double, const TensorSpec*> by_size;
    for (const TensorSpec& spec : specs_) {
      if (spec.key.kind != Kind::gradient) continue;
      if (const double size = rms(finest.values(spec).array); size > 0)
        by_size.emplace(size, &spec);
    }
    std::set<std::string> names;
    if (by_size.empty()) return names;
    const double typical = std::next(by_size.begin(), std::ssize(by_size) / 2)->first;
    for (const auto& [size, spec] : by_size) {
      const Dtype stored = finest.index().at(spec->key).front().dtype;
      if (size > typical * assumed_noise(std::min(stored, Dtype::fp32))) break;
      const auto own = record_.values(*spec);
      if (!own || !(rms(own->array) <= typical * assumed_noise(baseline_.working))) continue;
      names.insert(spec->key.name);
      judgement_.note(
          fmt::format("the gradient of {} is only round-off in both runs, so it was not compared",
                      spec->key.name));
    }
    return names;
  }

  void judge_weight(const TensorSpec& weight) {
    if (is_frozen(weight.key.name)) return;
    const auto of = [&](Kind kind) {
      const TensorKey key{step_, kind, weight.key.name};
      return TensorSpec{
          key, base_.index().contains(key) ? base_.index().at(key).front().dtype : weight.dtype,
          weight.shape};
    };
    auto w = record_.values(weight);
    auto m = record_.values(of(Kind::exp_avg));
    auto v = record_.values(of(Kind::exp_avg_sq));
    if (!w || !m || !v) return;
    judge_like_update(
        weight.dtype, base_.values(of(Kind::start_weight)).array,
        {base_.values(weight), base_.values(of(Kind::exp_avg)), base_.values(of(Kind::exp_avg_sq))},
        {*std::move(w), *std::move(m), *std::move(v)}, judgement_);
  }

  const TraceBaseline& baseline_;
  int step_;
  Judgement& judgement_;
  StepRecord record_;
  TrustedStep base_;
  std::optional<TrustedStep> noise_;
  std::vector<TensorSpec> specs_;
};

// That of a run that stopped may lack the end of its last step.
std::set<int> whole_steps(const Trace& trace) {
  std::set<int> steps = trace.steps();
  if (!trace.complete())
    steps.erase(steps.lower_bound(trace.last_step_of_all_files()), steps.end());
  return steps;
}

}  // namespace

std::set<int> judge_tensors(const Trace& run, const TraceBaseline& baseline, Judgement& judgement) {
  Coverage of_baseline;
  for (const auto& fault : {first_violation(baseline.trace.violations()),
                            first_protocol_fault(baseline.trace, of_baseline)}) {
    if (fault) throw UnsoundTrace(baseline.trace, fault->explanation.message);
  }
  std::optional<Finding> violation = first_violation(run.violations());
  const auto protocol_fault = first_protocol_fault(run, judgement.coverage());
  const std::set<int> baseline_steps = baseline.trace.steps();
  const LoggedCurves logged(run);
  StateChain chain;
  std::set<int> compared;
  bool is_first = true;
  for (const int step : whole_steps(run)) {
    if (step == 0 || !baseline_steps.contains(step)) continue;
    if (protocol_fault && protocol_fault->subject.step <= step) break;
    if (violation && violation->subject.step <= step) {
      judgement.fail(*violation);
      violation.reset();
    }
    StepRules rules(run, baseline, step, judgement);
    const bool same_start = rules.check_start(chain, is_first);
    if (same_start && baseline.bitwise) {
      rules.judge_bits();
      compared.insert(step);
    } else if (same_start && rules.has_values()) {
      rules.judge_values(is_first);
      compared.insert(step);
    }
    rules.remember_end(chain);
    for (const Metric metric : kMetrics) {
      if (logged.ranks(metric, step) > 1) logged.value(metric, step, judgement);
    }
    is_first = false;
  }
  if (violation) judgement.fail(*violation);
  if (protocol_fault) judgement.fail(*protocol_fault);
  return compared;
}

}  // namespace parity
