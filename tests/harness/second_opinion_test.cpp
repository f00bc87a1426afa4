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
  for (const double first : {1, 9}) {
    PassTargets targets = with_noise(first);
    pool_noise(targets, 3, [&](int n) { return with_noise(std::array{1.0, 7.0, HUGE_VAL}.at(n)); });
    const Target& pooled = targets.tensors.at(key);
    EXPECT_EQ(pooled.noise, std::max(first, 5.0));
    EXPECT_EQ(pooled.row_noise.at(0), pooled.noise);
    EXPECT_EQ(pooled.pooled.value().median, 5);
  }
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
