#include <cmath>
#include <numeric>

#include "compare/rules/curves.h"
#include "compare/rules/gradients.h"
#include "compare/rules/update.h"
#include "reports/wording.h"
#include "tests/support.h"

namespace parity {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// The rule that the first finding breaks, or else "doubt" or "pass".
std::string outcome(const std::function<void(Judgement&)>& judge) {
  Judgement judgement;
  judge(judgement);
  judgement.settle_noisy_tensors();
  if (judgement.findings().empty()) return judgement.doubted() ? "doubt" : "pass";
  return std::string(name_of(judgement.findings().front().measurement.value().rule));
}

Array scaled(Array array, double factor) {
  for (double& value : array.values) value *= factor;
  return array;
}

// With a relative error that has no common factor.
Array scattered(Array array, double error) {
  for (double& value : array.values) {
    value *= 1 + error;
    error = -error;
  }
  return array;
}

// A gradient of 256 rows, of which the last is zero.
Target target_with_noise(double noise, Precision precision) {
  Array r = random_array({256, 8}, "r");
  std::fill(r.values.end() - 8, r.values.end(), 0);
  const TensorKey key{1, Kind::gradient, "w"};
  return calibrate({key, master_dtype(precision), r.shape}, precision, r, scaled(r, 1 + noise));
}

std::string tensor_outcome(const Target& target, const Array& c) {
  return outcome([&](Judgement& j) { judge_tensor({target.spec.key, c}, target, j); });
}

TEST(TensorRule, DoubtsASmallExcessInATensorOfFewValues) {
  const Array r = random_array({8}, "r");
  const Target target = calibrate({{1, Kind::gradient, "w"}, Dtype::fp32, r.shape}, Precision::bf16,
                                  r, scaled(r, 1.01));
  EXPECT_EQ(tensor_outcome(target, scaled(r, 1.039)), "pass");
  EXPECT_EQ(tensor_outcome(target, scaled(r, 1.15)), "doubt");
  EXPECT_EQ(tensor_outcome(target, scaled(r, 1.17)), "tensor");
}

TEST(TensorRule, AllowsItsMultipleOfTheNoiseAndNoMore) {
  for (const auto& [dtype, noise, limit] :
       {std::tuple{Precision::fp32, 1e-6, 32e-6}, std::tuple{Precision::fp32, 0.0, 32 * 0x1p-25},
        std::tuple{Precision::bf16, 0.01, 0.04}, std::tuple{Precision::fp64, 0.0, 1e-11}}) {
    const Target target = target_with_noise(noise, dtype);
    EXPECT_EQ(tensor_outcome(target, scattered(target.exact, 0.99 * limit)), "pass");
    EXPECT_EQ(tensor_outcome(target, scattered(target.exact, 1.01 * limit)), "tensor");
  }
}

TEST(TensorRule, SeesOneWrongRowThatTheWholeTensorHides) {
  const Target target = target_with_noise(0.01, Precision::bf16);
  Array c = target.exact;
  c.values[40] += 0.5;
  EXPECT_EQ(tensor_outcome(target, c), "row");
}

TEST(TensorRule, DemandsExactZerosAndNeverPassesWhatIsNotFinite) {
  for (const Precision dtype : {Precision::fp64, Precision::fp32, Precision::bf16}) {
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
    const Target target = target_with_noise(noise, Precision::bf16);
    EXPECT_EQ(tensor_outcome(target, target.exact), "doubt");
  }
}

TEST(TensorRule, LeavesOutANoisyStepOfATensorThatAnotherStepHasJudged) {
  const Target clear = target_with_noise(0.01, Precision::bf16);
  const Target noisy = target_with_noise(0.06, Precision::bf16);
  for (const auto& [factor, expected] : {std::pair(1.2, "pass"), {1.3, "doubt"}}) {
    Judgement judgement;
    judge_tensor({clear.spec.key, clear.exact}, clear, judgement);
    judge_tensor({noisy.spec.key, scaled(noisy.exact, factor)}, noisy, judgement);
    judgement.settle_noisy_tensors();
    EXPECT_STREQ(judgement.doubted() ? "doubt" : "pass", expected);
    EXPECT_EQ(judgement.coverage().left_out.contains("the gradient of w at 1 step"), factor < 1.24);
  }
}

TEST(TensorRule, SeesAFactorThatIsWellWithinTheNoisesLimit) {
  const Array r = random_array({256, 8}, "r");
  const auto plus_noise = [&](const char* name, double size) {
    Array sum = scaled(random_array(r.shape, name), size);
    for (std::size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += r.values[i];
    return sum;
  };
  const Target target = calibrate({{1, Kind::gradient, "w"}, Dtype::fp32, r.shape}, Precision::fp32,
                                  r, plus_noise("p", 1e-6));
  EXPECT_EQ(tensor_outcome(target, plus_noise("c", 10e-6)), "pass");
  EXPECT_EQ(tensor_outcome(target, scaled(r, 1 + 5e-6)), "bias");
}

TEST(LossRule, TightensWithTheTokensButLeavesRoomToRoundTheLoss) {
  const auto loss_outcome = [](double loss, double tokens) {
    const LossTarget target{Precision::fp32, 6.7431075, 1e-6, tokens};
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
  Target target = target_with_noise(0.01, Precision::bf16);

  double squares = 0;
  for (const double value : c.values) squares += value * value;
  return outcome([&](Judgement& judgement) {
    GradientRules rules(1, terms, judgement);
    for (int i = 0; i < gradients; ++i) {
      target.bias = i == 0 ? 0 : i % 2 == 0 ? scale_noise : -scale_noise;
      rules.add({target.spec.key, c}, target);
    }
    rules.judge_scale();
    judge_own_norm(1, norm_factor * std::sqrt(squares), std::sqrt(squares), Precision::bf16, 0,
                   judgement);
  });
}

TEST(GradientRules, SeeASmallFactorSumsInBf16AndAWrongNorm) {
  const Array r = target_with_noise(0, Precision::bf16).exact;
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
      calibrate({{1, Kind::gradient, "bias"}, Dtype::fp32, {64}}, Precision::fp32, ones, ones);
  Judgement judgement;
  GradientRules(1, 1, judgement).add({target.spec.key, ones}, target);
  EXPECT_THAT(judgement.findings(), testing::IsEmpty());
}

// AdamW in fp32 with fp32 betas, as a fused kernel has it, judged as step 3 of the usual recipe.
std::string update_outcome(const std::function<void(AdamWStep&)>& plant) {
  const AdamWStep right{Dtype::fp32, 3, 1e-3, 0.9, 0.999, 1e-8, 0.1, 1, 4};
  AdamWStep used = right;
  plant(used);
  const auto draw = [](const char* name, double size) {
    return widen(narrow(scaled(random_array({500}, name), size), Dtype::fp32));
  };
  const Array gradient = draw("g", 0.01);
  std::vector<Assembled> before{{{}, draw("w", 0.1)}, {{}, draw("m", 1e-3)}, {{}, draw("v", 1e-8)}};
  for (double& v : before[kSecondMoment].array.values) v = std::abs(v);
  std::vector<Assembled> after = before;
  const auto f = [](double x) { return static_cast<float>(x); };
  for (std::size_t i = 0; i < gradient.values.size(); ++i) {
    double& w = after[kWeightSlot].array.values[i];
    double& m = after[kFirstMoment].array.values[i];
    double& v = after[kSecondMoment].array.values[i];
    const float g = f(gradient.values[i]) * f(used.clip_factor());
    m = f(used.beta1) * f(m) + (1 - f(used.beta1)) * g;
    v = f(used.beta2) * f(v) + (1 - f(used.beta2)) * g * g;
    const float root = std::sqrt(f(v) / f(1 - std::pow(used.beta2, used.step))) + f(used.eps);
    w = f(w) * f(1 - used.lr * used.weight_decay) -
        f(used.lr / (1 - std::pow(used.beta1, used.step))) * f(m) / root;
  }
  return outcome([&](Judgement& j) { judge_update(right, {gradient, before, after}, j); });
}

TEST(UpdateRule, AllowsFp32BetasAndSeesEachWrongIngredient) {
  EXPECT_EQ(update_outcome([](AdamWStep& /*spec*/) {}), "pass");
  EXPECT_EQ(update_outcome([](AdamWStep& spec) { spec.weight_decay = 0; }), "optimizer");
  EXPECT_EQ(update_outcome([](AdamWStep& spec) { spec.step = 4; }), "optimizer");
  EXPECT_EQ(update_outcome([](AdamWStep& spec) { spec.clip_norm = 1.001; }), "optimizer");
  EXPECT_EQ(update_outcome([](AdamWStep& spec) { spec.beta2 = 0.9991; }), "optimizer");
  EXPECT_EQ(update_outcome([](AdamWStep& spec) { spec.eps = 1e-7; }), "optimizer");
  EXPECT_EQ(update_outcome([](AdamWStep& spec) { spec.lr = kNaN; }), "optimizer");
}

TEST(CurveRule, AllowsEightSigmasAndOnlyAsksForFiniteValuesOnceRunsHaveDrifted) {
  Curves reference;
  Curves jittered;
  for (int step = 1; step <= 60; ++step) {
    reference[Metric::loss][step] = step < 60 ? 2 : kNaN;
    jittered[Metric::loss][step] = step < 30 ? 2.0002 : 3;
  }
  const CurveBand band = band_of_reference(reference, std::array{jittered}, Precision::fp32);
  const auto curve_outcome = [&](int step, double value) {
    Log log;
    log.curves[Metric::loss][step] = value;
    return outcome([&](Judgement& j) { CurveRules(log, band, j).judge(Metric::loss, step); });
  };
  EXPECT_EQ(curve_outcome(5, 2.0015), "pass");
  EXPECT_EQ(curve_outcome(5, 1.9983), "curve");
  EXPECT_EQ(curve_outcome(40, 9), "pass");
  EXPECT_EQ(curve_outcome(40, kNaN), "curve");
  EXPECT_EQ(curve_outcome(40, HUGE_VAL), "curve");
  EXPECT_EQ(curve_outcome(60, kNaN), "doubt");

  Judgement judgement;
  CurveRules rules(band.expected, band, judgement);
  for (int step = 1; step < 60; ++step) rules.judge(Metric::loss, step);
  rules.conclude();
  EXPECT_THAT(judgement.notes(), testing::Contains(testing::HasSubstr("from step 20 on")));
  EXPECT_THAT(judgement.coverage().not_judged().runs(), testing::ElementsAre(std::pair(20, 60)));
}

TEST(CurveRule, KeepsTheSigmaOfASpikeThatPoolingWouldDilute) {
  Curves reference;
  Curves jittered;
  for (int step = 1; step <= 41; ++step) {
    reference[Metric::grad_norm][step] = 1;
    jittered[Metric::grad_norm][step] = step == 21 ? 1.02 : 1.001;
  }
  const Curve limits =
      band_of_reference(reference, std::array{jittered}, Precision::bf16).limit[Metric::grad_norm];
  EXPECT_NEAR(limits.at(21), 8 * 0.02, 1e-9);
  EXPECT_LT(limits.at(20), 0.04);
  EXPECT_NEAR(limits.at(1), 8 * 0.001, 1e-9);
}

TEST(CurveRule, ExcusesDriftOnlyWhereTheRunIsRightForItsOwnWeights) {
  CurveBand band;
  band.expected.curves[Metric::loss][5] = 2;
  band.limit[Metric::loss][5] = 1e-3;
  Log log;
  log.curves[Metric::loss][5] = 2.01;
  const auto with = [&](std::optional<double> restarted) {
    return outcome(
        [&](Judgement& j) { CurveRules(log, band, j).judge(Metric::loss, 5, restarted); });
  };
  EXPECT_EQ(with(2.0101), "pass");
  EXPECT_EQ(with(2.0001), "curve");
  EXPECT_EQ(with(std::nullopt), "curve");
}

TEST(Steps, AreMergedAndSubtractedAsRuns) {
  Coverage coverage{.last_step = 20};
  for (const int step : {0, 1, 2, 6, 10}) coverage.by_tensors.add(step, step);
  for (const auto& [first, last] : {std::pair(1, 4), {3, 8}, {9, 12}, {15, 15}})
    coverage.by_curves.add(first, last);
  using Runs = std::vector<Steps::Run>;
  EXPECT_EQ(coverage.by_curves_alone().runs(), (Runs{{3, 5}, {7, 9}, {11, 12}, {15, 15}}));
  EXPECT_EQ(coverage.not_judged().runs(), (Runs{{13, 14}, {16, 20}}));
  EXPECT_EQ(coverage.by_tensors.count(), 4);
}

TEST(ACoverageLine, NamesOnlyTheFirstThingsThatOneReasonLeavesOut) {
  Coverage coverage{.last_step = 1, .left_out = {{"z", "absent"}}};
  coverage.by_tensors.add(1, 1);
  for (const char* tensor : {"a", "b", "c", "d", "e", "f"}) coverage.left_out[tensor] = "noisy";
  EXPECT_THAT(describe(coverage).value(),
              testing::EndsWith("left out: d (noisy); left out: z (absent); "
                                "left out: 2 more in result.json (noisy)"));
}

TEST(NormOfMany, BoundsWhatEightLanesOfFp32Drop) {
  // The gradient of a head: a few rows of labels, and very many that are nearly zero.
  Array gradient = random_array({1 << 20}, "g");
  for (double& value : std::span(gradient.values).subspan(4096)) value *= 1e-3;
  std::array<float, 8> lanes{};
  for (std::size_t i = 0; i < gradient.values.size(); ++i)
    lanes.at(i % 8) += static_cast<float>(gradient.values[i] * gradient.values[i]);
  NormOfMany exact;
  exact.add(gradient.values);
  const double error =
      1 - std::sqrt(std::accumulate(lanes.begin(), lanes.end(), 0.0)) / exact.value();
  EXPECT_GT(error, 1e-4);
  EXPECT_NEAR(exact.relative_fp32_error(), error, 0.1 * error);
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
