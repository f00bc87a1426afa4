#include <fmt/core.h>

#include "harness/expected/pooled_noise.h"
#include "tests/support.h"

namespace parity {
namespace {

Judgement with_share(Rule rule, double share) {
  Judgement judgement;
  judgement.measure({Check::gradient, 1}, {rule, share, 1}, [] { return Explanation{"off"}; });
  return judgement;
}

TEST(ACloseCall, IsASmallExcessOverALimitThatFollowsTheNoise) {
  EXPECT_TRUE(with_share(Rule::tensor, 2).is_close_call({}));
  EXPECT_FALSE(with_share(Rule::tensor, 0.9).is_close_call({}));
  EXPECT_FALSE(with_share(Rule::tensor, 9).is_close_call({}));
  EXPECT_FALSE(with_share(Rule::tensor, NAN).is_close_call({}));
  EXPECT_FALSE(with_share(Rule::optimizer, 2).is_close_call({}));

  Judgement also_wrong = with_share(Rule::tensor, 2);
  also_wrong.fail({{Check::replica, 1}, {"copies differ"}});
  EXPECT_FALSE(also_wrong.is_close_call({}));
}

TEST(GoingBack, ForgetsOnlyWhatWasMeasuredSince) {
  Judgement judgement;
  const auto measure = [&](int step, double share) {
    judgement.measure({.check = Check::gradient, .step = step, .tensor = "lm_head.weight"},
                      {Rule::tensor, share, 1}, [] { return Explanation{"off"}; });
  };
  measure(1, 0.5);
  measure(2, 0.25);
  Judgement snapshot = judgement.snapshot(2);
  measure(2, 3);
  judgement.go_back_to(std::move(snapshot), 2);
  EXPECT_EQ(judgement.count(), 0);
  EXPECT_EQ(judgement.worst_margin().value().measurement.share(), 0.5);
  EXPECT_THAT(judgement.coverage().shares.at("lm_head"),
              testing::ElementsAre(testing::Pair(1, 0.5), testing::Pair(2, 0.25)));
}

TEST(ANoisyScale, IsLeftOutOnlyWhereItIsRare) {
  for (const int steps : {10, 11}) {
    Judgement judgement;
    judgement.coverage().by_tensors.add(1, steps);
    judgement.too_noisy_for_scale(3, "noisy");
    judgement.settle_noisy_tensors();
    EXPECT_EQ(judgement.doubted().has_value(), steps == 10);
    EXPECT_TRUE(judgement.coverage().left_out.contains("the gradients' scale at step 3"));
  }
}

TEST(PooledNoise, IsTheRootMeanSquareOfTheDrawsAndNeverLessThanTheFirst) {
  const TensorKey key{1, Kind::gradient, "w"};
  const auto with_noise = [&](double noise) {
    return PassTargets{{{key, Target{.noise = noise, .row_noise = {noise}, .bias = -noise}}}};
  };
  for (const double first : {0.001, 0.009}) {
    PassTargets targets = with_noise(first);
    pool_noise(targets, 3,
               [&](int n) { return with_noise(std::array{0.001, 0.007, HUGE_VAL}.at(n)); });
    const Target& pooled = targets.tensors.at(key);
    EXPECT_DOUBLE_EQ(pooled.noise, std::max(first, 0.005));
    EXPECT_EQ(pooled.row_noise.at(0), pooled.noise);
    EXPECT_DOUBLE_EQ(pooled.pooled.value().median_bias, 0.005);
  }

  PassTargets nearly_too_noisy = with_noise(0.04);
  pool_noise(nearly_too_noisy, 1, [&](int /*n*/) { return with_noise(0.2); });
  EXPECT_EQ(nearly_too_noisy.tensors.at(key).noise, kMostNoise);
}

TEST(PooledNoise, OverTheMostLeavesAnErrorThatItExplainsInDoubt) {
  const TensorKey key{1, Kind::gradient, "w"};
  const Array right = random_array({64}, "right");
  const auto with_noise = [&](double noise) {
    const TensorSpec spec{key, Dtype::fp32, right.shape};
    return PassTargets{{{key, assume_noise(spec, Precision::bf16, right, noise)}}};
  };
  PassTargets targets = with_noise(0.03);
  pool_noise(targets, 1, [&](int /*n*/) { return with_noise(0.07); });
  const auto judged = [&](double factor) {
    Assembled off{key, right};
    for (double& value : off.array.values) value *= factor;
    Judgement judgement;
    judge_tensor(off, targets.tensors.at(key), judgement);
    return std::pair(judgement.count(), judgement.doubted().has_value());
  };
  EXPECT_THAT(judged(1.19), testing::Pair(0, false));
  EXPECT_THAT(judged(1.25), testing::Pair(0, true));
  EXPECT_THAT(judged(1.29), testing::Pair(1, false));
}

// By their first draw of round-off alone, seed 5 fails and seed 25 is inconclusive.
TEST(ASecondOpinion, ClearsACorrectRunWhoseFirstDrawWasSmall) {
  const auto run = [](int seed) {
    return run_small(
        "fsdp=2,tp=2,dtype=bf16", {},
        {fmt::format("seed={}", seed), "model.hidden_size=8", "model.vocab_size=16",
         "model.intermediate_size=16", "model.num_hidden_layers=2", "model.num_attention_heads=2",
         "data.global_batch=2", "data.seq_len=8", "training.steps=4", "training.validate_every=0"});
  };
  EXPECT_EQ(run(5).verdict(), Verdict::inconclusive);
  EXPECT_TRUE(passes(run(25)));
}

}  // namespace
}  // namespace parity
