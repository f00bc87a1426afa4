#include <fmt/core.h>

#include "tests/property.h"

namespace parity {
namespace {

class EveryLayout : public testing::TestWithParam<const char*> {};

TEST_P(EveryLayout, PassesInEveryDtype) {
  const std::string layouts = fmt::format("{},dtype=[fp64,fp32,bf16]", GetParam());
  const RunResult result = run_scenario(small_scenario({{}, {layouts}}));
  ASSERT_EQ(result.cases.size(), 3);
  for (const CaseResult& one : result.cases) {
    EXPECT_TRUE(passes(one));
    EXPECT_THAT(one.checked_steps, testing::ElementsAre(1, 2, 4, 6));
    EXPECT_THAT(one.judgement.notes(), testing::IsEmpty());
  }
}

INSTANTIATE_TEST_SUITE_P(
    Engine, EveryLayout,
    testing::Values("fsdp=1", "fsdp=3,microbatches=2", "tp=2", "fsdp=12",
                    "fsdp=2,tp=2,pp=2,microbatches=3", "pp=3,microbatches=4,schedule=GPipe",
                    "fsdp=3,pp=2,microbatches=4,schedule=Interleaved1F1B",
                    "tp=2,pp=2,microbatches=3,schedule=LoopedBFS",
                    "fsdp=3,tp=2,pp=2,microbatches=4,schedule=InterleavedZeroBubble"));

TEST(AnyLayout, OfAnyWorkloadMatchesTheReferenceInFp64) {
  check_property(40, [] {
    const int fsdp = any_of(1, 5);
    const int tp = any_of(1, 3);
    const int pp = any_of(1, 3);
    const int microbatches = pp * any_of(1, 2);
    const int kv_heads = tp * any_of(1, 2);
    const std::string_view schedule = kScheduleNames.at(any_of(0, kScheduleNames.size() - 1));
    const auto set = [](const char* key, int value) { return fmt::format("{}={}", key, value); };
    const CaseResult result = run_small(
        fmt::format("fsdp={},tp={},pp={},microbatches={},schedule={},dtype=fp64", fsdp, tp, pp,
                    microbatches, schedule),
        {},
        {set("seed", any_of(0, 1000)), set("training.steps", 3),
         set("model.vocab_size", any_of(3, 20)), set("model.hidden_size", any_of(3, 11)),
         set("model.intermediate_size", any_of(1, 9)), set("model.head_dim", 2 * any_of(1, 5)),
         set("model.num_hidden_layers", 2 * pp + any_of(0, 1)), set("model.pad_token_id", 1),
         set("model.num_key_value_heads", kv_heads),
         set("model.num_attention_heads", kv_heads * any_of(1, 3)),
         set("data.global_batch", fsdp * microbatches * any_of(1, 2)),
         set("data.seq_len", any_of(2, 10))});
    if (const auto outcome = passes(result); !outcome) RC_FAIL(outcome.message());
  });
}

TEST(Digest, DependsOnTheWorkloadButNotOnTheNumberOfThreads) {
  const auto digest = [](const char* seed, int threads) {
    const Overrides overrides{{seed, "data.seq_len=70", "training.steps=1"}, {"tp=2"}};
    return run_scenario(small_scenario(overrides), {}, threads).cases.at(0).digest.value();
  };
  EXPECT_EQ(digest("seed=1", 1), digest("seed=1", 5));
  EXPECT_NE(digest("seed=1", 1), digest("seed=2", 1));
}

TEST(APass, SaysWhatWasNeverExercised) {
  const CaseResult result =
      run_small("tp=2", {}, {"training.clip_norm=1000", "training.validate_every=0"});
  EXPECT_TRUE(passes(result));
  EXPECT_THAT(result.judgement.notes(),
              testing::ElementsAre(testing::HasSubstr("clipped"), testing::HasSubstr("validates")));
}

TEST(AWorkloadTooSmallForBf16, IsInconclusiveAndNoFailure) {
  const CaseResult result = run_small("dtype=bf16", {}, {"model.vocab_size=2"});
  EXPECT_EQ(result.verdict(), Verdict::inconclusive) << first_finding(result.judgement);
}

TEST(ASingleStep, IsCalibratedWellEnoughToPass) {
  EXPECT_TRUE(passes(run_small("fsdp=2,tp=2,dtype=bf16", {},
                               {"seed=2", "training.steps=1", "data.global_batch=2",
                                "data.seq_len=16", "model.vocab_size=512", "model.hidden_size=64",
                                "model.intermediate_size=192", "model.num_hidden_layers=2",
                                "model.num_attention_heads=8", "model.num_key_value_heads=4"})));
}

TEST(ADivergingWorkload, IsNeitherAPassNorTheEnginesFault) {
  EXPECT_EQ(run_small("tp=2", {}, {"training.lr=1e30"}).verdict(), Verdict::inconclusive);
}

}  // namespace
}  // namespace parity
