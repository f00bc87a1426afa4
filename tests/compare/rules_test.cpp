#include <cmath>

#include "compare/curve_rules.h"
#include "compare/gradient_rules.h"
#include "compare/update_rule.h"
#include "tests/support.h"

namespace parity {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// The rule that the first finding breaks, or else "doubt" or "pass".
std::string outcome(const std::function<void(Judgement&)>& judge) {
  Judgement judgement;
  judge(judgement);
  if (judgement.findings().empty()) return judgement.doubted() ? "doubt" : "pass";
  return std::string(name_of(judgement.findings().front().measurement.value().rule));
}

Array scaled(Array array, double factor) {
  for (double& value : array.values) value *= factor;
  return array;
}

// A gradient of 256 rows, of which the last is zero.
Target target_with_noise(double noise, Dtype working) {
  Array r = random_array({256, 8}, "r");
  std::fill(r.values.end() - 8, r.values.end(), 0);
  const TensorKey key{1, Kind::gradient, "w"};
  return calibrate({key, master_dtype(working), r.shape}, working, r, scaled(r, 1 + noise));
}

std::string tensor_outcome(const Target& target, const Array& c) {
  return outcome([&](Judgement& j) { judge_tensor({target.spec.key, c}, target, j); });
}

TEST(TensorRule, DoubtsASmallExcessInATensorOfFewValues) {
  const Array r = random_array({8}, "r");
  const Target target =
      calibrate({{1, Kind::gradient, "w"}, Dtype::fp32, r.shape}, Dtype::bf16, r, scaled(r, 1.01));
  EXPECT_EQ(tensor_outcome(target, scaled(r, 1.039)), "pass");
  EXPECT_EQ(tensor_outcome(target, scaled(r, 1.15)), "doubt");
  EXPECT_EQ(tensor_outcome(target, scaled(r, 1.17)), "tensor");
}

TEST(TensorRule, AllowsItsMultipleOfTheNoiseAndNoMore) {
  for (const auto& [dtype, noise, limit] :
       {std::tuple{Dtype::fp32, 1e-6, 32e-6}, std::tuple{Dtype::fp32, 0.0, 32 * 0x1p-25},
        std::tuple{Dtype::bf16, 0.01, 0.04}, std::tuple{Dtype::fp64, 0.0, 1e-11}}) {
    const Target target = target_with_noise(noise, dtype);
    EXPECT_EQ(tensor_outcome(target, scaled(target.exact, 1 + 0.99 * limit)), "pass");
    EXPECT_EQ(tensor_outcome(target, scaled(target.exact, 1 + 1.01 * limit)), "tensor");
  }
}

TEST(TensorRule, SeesOneWrongRowThatTheWholeTensorHides) {
  const Target target = target_with_noise(0.01, Dtype::bf16);
  Array c = target.exact;
  c.values[40] += 0.5;
  EXPECT_EQ(tensor_outcome(target, c), "row");
}

TEST(TensorRule, DemandsExactZerosAndNeverPassesWhatIsNotFinite) {
  for (const Dtype dtype : {Dtype::fp64, Dtype::fp32, Dtype::bf16}) {
    const Target target = target_with_noise(0, dtype);
    Array c = target.exact;
    c.values.back() = 1e-30;
    EXPECT_EQ(tensor_outcome(target, c), "zero");
    for (const double bad : {kNaN, HUGE_VAL}) {
      c.values.back() = bad;
      EXPECT_EQ(tensor_outcome(target, c), "tensor");
    }
  }
}

TEST(TensorRule, IsInconclusiveWhereTheReferenceIsTooNoisyOrNotFinite) {
  for (const double noise : {0.051, kNaN}) {
    const Target target = target_with_noise(noise, Dtype::bf16);
    EXPECT_EQ(tensor_outcome(target, target.exact), "doubt");
  }
}

TEST(LossRule, TightensWithTheTokensButLeavesRoomToRoundTheLoss) {
  const auto loss_outcome = [](double loss, Index tokens) {
    const LossTarget target{Dtype::fp32, 6.7431075, 1e-6, tokens};
    return outcome([&](Judgement& j) { judge_loss(Metric::loss, 1, loss, target, j); });
  };
  EXPECT_EQ(loss_outcome(6.74311, 100), "pass");
  EXPECT_EQ(loss_outcome(6.74312, 100), "loss");
  EXPECT_EQ(loss_outcome(6.7431075F, 100'000'000), "pass");
  EXPECT_EQ(loss_outcome(6.743112, 100'000'000), "loss");
  EXPECT_EQ(loss_outcome(kNaN, 100), "loss");
}

std::string gradient_outcome(const Array& c, Index terms, double norm_factor = 1,
                             double scale_noise = 0.002, int gradients = 9) {
  Target target = target_with_noise(0.01, Dtype::bf16);
  target.scale_noise = scale_noise;
  double squares = 0;
  for (const double value : c.values) squares += value * value;
  return outcome([&](Judgement& judgement) {
    GradientRules rules(1, terms, judgement);
    for (int i = 0; i < gradients; ++i) rules.add({target.spec.key, c}, target);
    rules.judge_scale();
    rules.judge_norm(norm_factor * std::sqrt(gradients * squares), Dtype::bf16);
  });
}

TEST(GradientRules, SeeASmallFactorSumsInBf16AndAWrongNorm) {
  const Array r = target_with_noise(0, Dtype::bf16).exact;
  const Array rounded = widen(narrow(r, Dtype::bf16));
  EXPECT_EQ(gradient_outcome(scaled(r, 1.004), 2), "pass");
  EXPECT_EQ(gradient_outcome(scaled(r, 1.01), 2), "scale");
  EXPECT_EQ(gradient_outcome(scaled(r, 1.01), 2, 1, /*scale_noise=*/0.005), "doubt");
  EXPECT_EQ(gradient_outcome(scaled(r, 1.009), 2, 1, 0.002, /*gradients=*/2), "doubt");
  EXPECT_EQ(gradient_outcome(rounded, 2), "bf16_share");
  EXPECT_EQ(gradient_outcome(rounded, 1), "pass");
  EXPECT_EQ(gradient_outcome(r, 2, 1.002), "own_norm");
}

TEST(GradientRules, LetAGradientFitBf16WhereTheRightOneDoes) {
  const Array ones{{64}, std::vector(64, 1.0)};
  const Target target =
      calibrate({{1, Kind::gradient, "bias"}, Dtype::fp32, {64}}, Dtype::fp32, ones, ones);
  Judgement judgement;
  GradientRules(1, 1, judgement).add({target.spec.key, ones}, target);
  EXPECT_THAT(judgement.findings(), testing::IsEmpty());
}

// AdamW in fp32 with fp32 betas, as a fused kernel has it, judged as step 3 of the usual recipe.
std::string update_outcome(const std::function<void(UpdateSpec&)>& plant) {
  const UpdateSpec right{Dtype::fp32, 3, 1e-3, 0.9, 0.999, 1e-8, 0.1, 1, 4};
  UpdateSpec used = right;
  plant(used);
  const auto draw = [](const char* name, double size) {
    return widen(narrow(scaled(random_array({500}, name), size), Dtype::fp32));
  };
  const Array gradient = draw("g", 0.01);
  OptimizerState before{{{}, draw("w", 0.1)}, {{}, draw("m", 1e-3)}, {{}, draw("v", 1e-8)}};
  for (double& v : before.exp_avg_sq.array.values) v = std::abs(v);
  OptimizerState after = before;
  const auto f = [](double x) { return static_cast<float>(x); };
  for (std::size_t i = 0; i < gradient.values.size(); ++i) {
    double& w = after.weight.array.values[i];
    double& m = after.exp_avg.array.values[i];
    double& v = after.exp_avg_sq.array.values[i];
    const float g = f(gradient.values[i]) * f(used.clip_factor());
    m = f(used.beta1) * f(m) + (1 - f(used.beta1)) * g;
    v = f(used.beta2) * f(v) + (1 - f(used.beta2)) * g * g;
    const float root = std::sqrt(f(v) / f(1 - std::pow(used.beta2, used.step))) + f(used.eps);
    w = f(w) * f(1 - used.lr * used.weight_decay) -
        f(used.lr / (1 - std::pow(used.beta1, used.step))) * f(m) / root;
  }
  return outcome([&](Judgement& j) { judge_update(right, gradient, before, after, j); });
}

TEST(UpdateRule, AllowsFp32BetasAndSeesEachWrongIngredient) {
  EXPECT_EQ(update_outcome([](UpdateSpec& /*spec*/) {}), "pass");
  EXPECT_EQ(update_outcome([](UpdateSpec& spec) { spec.weight_decay = 0; }), "optimizer");
  EXPECT_EQ(update_outcome([](UpdateSpec& spec) { spec.step = 4; }), "optimizer");
  EXPECT_EQ(update_outcome([](UpdateSpec& spec) { spec.clip_norm = 1.001; }), "optimizer");
  EXPECT_EQ(update_outcome([](UpdateSpec& spec) { spec.beta2 = 0.9991; }), "optimizer");
  EXPECT_EQ(update_outcome([](UpdateSpec& spec) { spec.eps = 1e-7; }), "optimizer");
  EXPECT_EQ(update_outcome([](UpdateSpec& spec) { spec.lr = kNaN; }), "optimizer");
}

TEST(CurveRule, AllowsEightSigmasAndOnlyAsksForFiniteValuesOnceRunsHaveDrifted) {
  Curves reference;
  Curves jittered;
  for (int step = 1; step <= 60; ++step) {
    reference[Metric::loss][step] = step < 60 ? 2 : kNaN;
    jittered[Metric::loss][step] = step < 30 ? 2.0002 : 3;
  }
  const CurveBand band = calibrate_curves(reference, std::array{jittered}, Dtype::fp32);
  const auto curve_outcome = [&](int step, double value) {
    return outcome([&](Judgement& j) { judge_curve(Metric::loss, step, value, band, j); });
  };
  EXPECT_EQ(curve_outcome(5, 2.0015), "pass");
  EXPECT_EQ(curve_outcome(5, 1.9983), "curve");
  EXPECT_EQ(curve_outcome(40, 9), "pass");
  EXPECT_EQ(curve_outcome(40, kNaN), "curve");
  EXPECT_EQ(curve_outcome(40, HUGE_VAL), "curve");
  EXPECT_EQ(curve_outcome(60, kNaN), "doubt");

  Judgement judgement;
  note_unjudged_curves(band, judgement);
  EXPECT_THAT(judgement.notes(), testing::ElementsAre(testing::HasSubstr("from step 20 on")));
}

TEST(Verdict, TheWorstCaseDecidesAndNothingJudgedIsAnError) {
  CaseResult pass;
  pass.judgement.measure({}, {Rule::loss, 0, 1}, [] { return Explanation(); });
  CaseResult fail = pass;
  fail.judgement.fail({});
  CaseResult doubt = pass;
  doubt.judgement.doubt("noisy");
  CaseResult error = pass;
  error.error = "crashed";
  const CaseResult skip{.skipped = "impossible"};
  const auto status = [](std::vector<CaseResult> cases) {
    return exit_status(RunResult{std::move(cases)}.verdict());
  };
  EXPECT_EQ(status({pass, skip}), 0);
  EXPECT_EQ(status({pass, doubt, error, fail}), 1);
  EXPECT_EQ(status({pass, doubt, error}), 2);
  EXPECT_EQ(status({pass, doubt}), 3);
  EXPECT_EQ(status({skip}), 2);
  EXPECT_EQ(status({CaseResult()}), 2);
}

}  // namespace
}  // namespace parity
