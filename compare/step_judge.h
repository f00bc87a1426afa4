#pragma once

#include "compare/expected.h"
#include "compare/logged_curves.h"
#include "compare/result.h"
#include "compare/rules/curves.h"
#include "compare/rules/state_chain.h"

namespace parity {

// Judges one step of a trace. The order in which data flows is written here, and nowhere else.
class StepJudge {
 public:
  // What lasts from step to step.
  struct Context {
    Expected& expected;
    const LoggedCurves& logged;
    CurveRules& curves;
    StateChain& chain;
  };

  StepJudge(const Run& run, int step, const Outline& outline, Context context, CaseResult& result);

  void judge();

 private:
  void judge_start();
  bool with_second_opinion(bool (StepJudge::*judge_pass)());
  bool judge_training();
  void judge_forward(const std::vector<TensorSpec>& tensors, Metric metric);
  NamedArrays judge_backward(const std::vector<TensorSpec>& tensors);
  void judge_unclipped(const std::vector<TensorSpec>& tensors);
  void judge_updates(NamedArrays gradients);
  void judge_biases();
  void judge_without_values();
  void judge_skip();
  void judge_end(bool by_tensors);
  bool judge_validation();
  void judge_final_weights();
  void judge_curve(Metric metric);

  std::optional<Assembled> judge_value(const TensorSpec& spec, GradientRules* together = nullptr);
  void judge_choices(const Assembled& chosen, const Target& scores);
  bool has_expected_bits(const TensorSpec& spec);
  void check_recomputed(TensorSpec spec);
  void require_finite(const TensorSpec& spec, Check check);
  void judge_logged_norm(double own);
  std::optional<std::vector<TensorSpec>> begin(Pass pass);
  std::optional<std::vector<Assembled>> slots(const std::vector<TensorSpec>& specs);
  std::optional<double> logged(Metric metric);

  const Run& run_;
  int step_;
  const Outline& outline_;
  Context context_;
  Expected& expected_;
  Terms terms_;
  CaseResult& result_;
  Judgement& judgement_;
  StepRecord record_;
  std::map<Metric, std::optional<double>> logged_;
};

}  // namespace parity
