#include "compare/step_judge.h"

#include <algorithm>

#include <fmt/core.h>

namespace parity {
namespace {

// The backward pass goes through the blocks from the last, and recomputes each just before.
bool is_backward(const TensorKey& key) {
  return is_gradient(key.kind) || (key.kind == Kind::activation && key.occurrence > 0);
}

auto place_in_flow(const TensorSpec& spec) {
  const TensorKey& key = spec.key;
  return is_backward(key) ? std::tuple(1, 0, -spec.place, key.kind)
                          : std::tuple(0, key.occurrence, spec.place, key.kind);
}

}  // namespace

StepJudge::StepJudge(const Run& run, int step, const Outline& outline, Context context,
                     CaseResult& result)
    : run_(run),
      step_(step),
      outline_(outline),
      context_(context),
      expected_(context.expected),
      terms_(expected_.terms()),
      result_(result),
      judgement_(result.judgement),
      record_(*run.trace, step, judgement_) {}

void StepJudge::judge() {
  if (outline_.ranks) record_.require_ranks(*outline_.ranks);
  judge_start();
  bool trained = false;
  if (step_ > 0) {
    trained = with_second_opinion(&StepJudge::judge_training);
    if (!trained && !outline_.is_skipped) judge_without_values();
    outline_.is_skipped ? judge_skip() : judge_end(trained);
    if (trained) judgement_.coverage().by_tensors.add(step_, step_);
    judge_curve(Metric::loss);
    judge_curve(Metric::grad_norm);
  }
  const bool validated = with_second_opinion(&StepJudge::judge_validation);
  judge_curve(Metric::val_loss);
  judge_final_weights();

  const bool checked = step_ > 0 ? trained : validated;
  if (checked) result_.checked_steps.insert(step_);
  const bool validates = std::ranges::count(outline_.metrics, Metric::val_loss) > 0;
  const bool all_listed =
      terms_.lists_all_tensors && checked && validated == validates && !outline_.is_skipped;
  record_.reject_unexpected(terms_.name, [&](Kind kind) { return all_listed || is_state(kind); });
}

// Judging a step from the recorded state trusts that state, so it must be accounted for.
void StepJudge::judge_start() {
  for (const WeightOutline& weight : outline_.weights) {
    for (const TensorSpec& spec : weight.start) {
      if (weight.is_set_between_steps) {
        context_.chain.restart(record_, spec);
        judge_value(spec);
      } else {
        context_.chain.check_start(record_, spec, judgement_);
        has_expected_bits(spec);
      }
    }
  }
}

// One draw of round-off can be small by chance, so a close call is decided by several.
bool StepJudge::with_second_opinion(bool (StepJudge::*judge_pass)()) {
  if (!terms_.draws_again || judgement_.count() > 0) return (this->*judge_pass)();
  Judgement before = judgement_.snapshot(step_);
  const bool has_judged = (this->*judge_pass)();
  if (!judgement_.is_close_call(before)) return has_judged;
  judgement_.go_back_to(std::move(before), step_);
  expected_.draw_again();
  return (this->*judge_pass)();
}

bool StepJudge::judge_training() {
  const auto tensors = begin(Pass::training);
  if (!tensors) return false;
  judge_forward(*tensors, Metric::loss);
  if (outline_.is_skipped) return true;
  const Index found = judgement_.count();
  judge_unclipped(*tensors);
  // Clipping spreads the error of one gradient over all.
  const bool is_spoiled = judgement_.count() > found;
  NamedArrays gradients = is_spoiled ? NamedArrays() : judge_backward(*tensors);
  if (!outline_.is_opaque) {
    judge_updates(std::move(gradients));
    judge_biases();
    return true;
  }
  for (const TensorSpec& spec : begin(Pass::update).value_or(std::vector<TensorSpec>()))
    judge_value(spec);
  return true;
}

void StepJudge::judge_unclipped(const std::vector<TensorSpec>& tensors) {
  GradientRules together(step_, outline_.gradient_terms, judgement_);
  for (const TensorSpec& spec : tensors) {
    if (spec.key.kind == Kind::unclipped_gradient) judge_value(spec, &together);
  }
  together.judge_scale();
}

void StepJudge::judge_forward(const std::vector<TensorSpec>& tensors, Metric metric) {
  for (const TensorSpec& spec : tensors) {
    if (!is_backward(spec.key)) judge_value(spec);
  }
  const auto loss = logged(metric);
  if (const auto target = expected_.loss(); loss && target)
    judge_loss(metric, step_, *loss, *target, judgement_);
}

NamedArrays StepJudge::judge_backward(const std::vector<TensorSpec>& tensors) {
  GradientRules together(step_, outline_.gradient_terms, judgement_);
  NamedArrays gradients;
  for (const TensorSpec& spec : tensors) {
    if (spec.key.kind == Kind::gradient) {
      if (auto tensor = judge_value(spec, &together); tensor && !outline_.is_opaque)
        gradients[spec.key.name] = std::move(tensor->array);
    } else if (is_backward(spec.key) && spec.key.kind != Kind::unclipped_gradient) {
      if (outline_.recomputes && spec.key.kind != Kind::balancing_gradient) check_recomputed(spec);
      judge_value(spec);
    }
  }
  together.judge_scale();
  return gradients;
}

void StepJudge::judge_updates(NamedArrays gradients) {
  GradientNorms norms{logged(Metric::grad_norm)};
  for (const WeightOutline& weight : outline_.weights) {
    if (!weight.gradient) continue;
    const auto gradient = gradients.find(weight.gradient->key.name);
    if (gradient == gradients.end()) return;
    norms.own = std::hypot(norms.own, norm(gradient->second.values));
  }
  judge_logged_norm(norms.own);

  for (const WeightOutline& weight : outline_.weights) {
    if (!weight.gradient) continue;
    const Update update = expected_.update(weight, norms);
    auto before = slots(weight.start);
    auto after = slots(weight.end);
    if (!before || !after) continue;
    const Transition run{std::move(gradients.at(weight.gradient->key.name)), *std::move(before),
                         *std::move(after)};
    if (const auto* adamw = std::get_if<AdamWStep>(&update)) judge_update(*adamw, run, judgement_);
    if (const auto* recorded = std::get_if<RecordedUpdate>(&update))
      judge_update(*recorded, run, judgement_);
  }
}

void StepJudge::judge_biases() {
  for (const WeightOutline& weight : outline_.weights) {
    if (!weight.is_balanced) continue;
    const Update update = expected_.update(weight, {});
    const auto* balancing = std::get_if<BiasUpdate>(&update);
    const auto bias = record_.values(weight.end[kWeightSlot]);
    if (balancing != nullptr && bias) judge_update(*balancing, *bias, judgement_);
  }
}

// Only the step's values can tell whether there was a reason to skip it.
void StepJudge::judge_skip() {
  result_.idle_steps.insert(step_);
  for (const WeightOutline& weight : outline_.weights) {
    for (const TensorSpec& spec : weight.end) {
      if (context_.chain.remember_end(record_, spec)) continue;
      judgement_.fail({subject_of(Check::update, spec.key),
                       {fmt::format("the loss scaler skips this step, but {} is not as before",
                                    describe(spec.key))}});
    }
  }
}

// A trace keeps each piece's sum of squares, which is enough to hold the run to itself.
void StepJudge::judge_without_values() {
  std::optional<double> own = 0;
  for (auto weight = outline_.weights.rbegin(); weight != outline_.weights.rend(); ++weight) {
    if (!weight->gradient) continue;
    const TensorSpec& spec = *weight->gradient;
    const auto size = record_.norm(spec);
    own = own && size ? std::optional(std::hypot(*own, *size)) : std::nullopt;
    require_finite(spec, Check::gradient);
    if (size && std::isfinite(*size) && weight->norm)
      judge_norm(spec.key, *size, *weight->norm, judgement_);
  }
  if (own) judge_logged_norm(*own);
  if (!record_.index().empty() && !record_.index().begin()->second.front().squares) {
    judgement_.coverage().left_out["norms and NaNs at steps without values"] =
        "a trace in format 1 lacks them; record it again";
  }
}

void StepJudge::judge_end(bool by_tensors) {
  for (const WeightOutline& weight : outline_.weights) {
    std::vector<bool> unchanged;
    for (const TensorSpec& spec : weight.end) {
      unchanged.push_back(context_.chain.remember_end(record_, spec));
      has_expected_bits(spec);
      const bool has_spoken = by_tensors && (judgement_.count() > 0 || judgement_.doubted());
      if (weight.gradient && !has_spoken) require_finite(spec, Check::update);
    }
    if (weight.end.empty()) continue;
    const TensorKey& key = weight.end[kWeightSlot].key;
    const auto fail = [&](const std::string& message) {
      judgement_.fail({subject_of(Check::update, key), {message}});
    };
    if (!unchanged[kWeightSlot]) result_.moving_steps.insert(step_);
    if (outline_.is_opaque || weight.is_balanced) continue;
    if (!weight.gradient) {
      if (!unchanged[kWeightSlot]) fail(key.name + " is frozen, but has changed");
    } else if (weight.moves == true && unchanged.at(kFirstMoment) && judgement_.count() == 0) {
      fail(fmt::format("the optimizer left the state of {} as it was, and {}'s did not", key.name,
                       terms_.name));
    } else if (!weight.moves && std::ranges::count(unchanged, false) == 0) {
      // An update that changes nothing was probably skipped. Only the values can tell.
      result_.idle_steps.insert(step_);
    }
  }
  if (outline_.moves_weights && !result_.moving_steps.contains(step_) && judgement_.count() == 0) {
    judgement_.fail(
        {{Check::update, step_},
         {fmt::format("no weight has changed in this step, and {}'s have", terms_.name)}});
  }
}

bool StepJudge::judge_validation() {
  const auto tensors = begin(Pass::validation);
  if (tensors) judge_forward(*tensors, Metric::val_loss);
  return tensors.has_value();
}

void StepJudge::judge_final_weights() {
  for (const TensorSpec& spec : begin(Pass::final_weights).value_or(std::vector<TensorSpec>())) {
    if (const auto tensor = record_.values(spec))
      judge_final_weight(*tensor, *expected_.target(spec), judgement_);
  }
}

void StepJudge::judge_curve(Metric metric) {
  logged(metric);
  const bool is_proven =
      judgement_.count() == 0 && judgement_.coverage().by_tensors.count() == step_;
  context_.curves.judge(metric, step_, is_proven ? expected_.restarted(metric) : std::nullopt);
}

// Gives the values, if they were needed and are there.
std::optional<Assembled> StepJudge::judge_value(const TensorSpec& spec, GradientRules* together) {
  if (has_expected_bits(spec)) return std::nullopt;
  auto tensor = record_.values(spec);
  if (!tensor) return std::nullopt;
  const auto target = expected_.target(spec);
  if (target && is_routing(spec.key.kind)) {
    judge_choices(*tensor, *target);
  } else if (target) {
    judge_tensor(*tensor, *target, judgement_);
    if (together != nullptr) together->add(*tensor, *target);
  }
  return tensor;
}

void StepJudge::judge_choices(const Assembled& chosen, const Target& scores) {
  const auto own = record_.values(scores.spec);
  judge_routing(chosen, own ? &own->array : nullptr, scores, terms_.routing.value(), judgement_);
}

// After the first bit that differs, every other may.
bool StepJudge::has_expected_bits(const TensorSpec& spec) {
  const auto bits = expected_.bits(spec);
  if (bits && (bits->check != Check::determinism || !judgement_.has(Check::determinism)))
    judge_bits(record_, spec, *bits, judgement_);
  return bits.has_value();
}

// Else the gradient is that of another loss, as with other dropout masks.
void StepJudge::check_recomputed(TensorSpec spec) {
  spec.key.kind = Kind::activation;
  const auto first = record_.hash(spec);
  spec.key.occurrence = 1;
  if (first)
    judge_bits(record_, spec, {Check::activation, *first, "bit for bit the first one"}, judgement_);
}

void StepJudge::require_finite(const TensorSpec& spec, Check check) {
  std::vector<int> ranks = record_.ranks_not_finite(spec.key);
  if (ranks.empty()) return;
  const std::string message = describe(spec.key) + " is NaN or infinite";
  if (outline_.is_finite)
    return judgement_.fail({subject_of(check, spec.key), {message, std::move(ranks)}});
  judgement_.doubt(
      fmt::format("at step {}, {}, and {} is not finite either", step_, message, terms_.name));
}

void StepJudge::judge_logged_norm(double own) {
  const auto reported = logged(Metric::grad_norm);
  if (!reported) return;
  const Curve& units = run_.log.units[Metric::grad_norm];
  const double rounding = units.contains(step_) ? units.at(step_) / *reported : 0;
  judge_own_norm(step_, *reported, own, terms_.precision, outline_.norm_slack + rounding,
                 judgement_);
}

std::optional<std::vector<TensorSpec>> StepJudge::begin(Pass pass) {
  auto tensors = expected_.begin(pass, record_);
  if (tensors) std::ranges::stable_sort(*tensors, {}, place_in_flow);
  return tensors;
}

std::optional<std::vector<Assembled>> StepJudge::slots(const std::vector<TensorSpec>& specs) {
  std::vector<Assembled> tensors(specs.size());
  // The weight goes last, since it follows from the optimizer's state.
  for (std::size_t n = 1; n <= specs.size(); ++n) {
    auto tensor = record_.values(specs[n % specs.size()]);
    if (!tensor) return std::nullopt;
    tensors[n % specs.size()] = *std::move(tensor);
  }
  return tensors;
}

// Ranks that disagree on it are reported at its first use, after the tensors that it comes from.
std::optional<double> StepJudge::logged(Metric metric) {
  const bool is_due = std::ranges::count(outline_.metrics, metric) > 0;
  if (!logged_.contains(metric) && (is_due || context_.logged.ranks(metric, step_) > 0))
    logged_[metric] = context_.logged.value(metric, step_, judgement_);
  return logged_[metric];
}

}  // namespace parity
