#include <fmt/format.h>

#include "tests/support.h"

namespace parity {
namespace {

class EveryLayout : public testing::TestWithParam<const char*> {};

TEST_P(EveryLayout, PassesInEveryDtype) {
  const std::string layouts = fmt::format("{},dtype=[fp64,fp32,bf16]", GetParam());
  const RunResult result = run_scenario(small_scenario({{}, {layouts}}));
  ASSERT_EQ(result.cases.size(), 3);
  for (const CaseResult& one : result.cases) {
    EXPECT_TRUE(passes(one));
    EXPECT_THAT(one.checked_steps, testing::ElementsAre(1, 2, 3, 4, 5, 6));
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

class EverySchedule : public testing::TestWithParam<std::string_view> {};

TEST_P(EverySchedule, PassesOnFourAxesWithSpInEveryDtype) {
  const std::string layouts =
      fmt::format("fsdp=2,tp=2,cp=2,pp=2,sp=true,microbatches=4,schedule={},dtype=[fp64,fp32,bf16]",
                  GetParam());
  const RunResult result =
      run_scenario(small_scenario({{"data.global_batch=8", "data.seq_len=12", "training.steps=3",
                                    "training.validate_at_start=true"},
                                   {layouts}}));
  ASSERT_EQ(result.cases.size(), 3);
  for (const CaseResult& one : result.cases) {
    EXPECT_TRUE(passes(one));
    EXPECT_THAT(one.curves[Metric::val_loss],
                testing::ElementsAre(testing::Key(0), testing::Key(3)));
  }
}

INSTANTIATE_TEST_SUITE_P(Engine, EverySchedule, testing::ValuesIn(kScheduleNames),
                         [](const auto& test) { return std::string(test.param); });

TEST(SixtyFourRanks, PassInEveryDtype) {
  const RunResult result = run_scenario(small_scenario(
      {{"data.global_batch=16", "data.seq_len=12", "training.steps=3"},
       {"dp=2,fsdp=2,tp=2,cp=2,pp=4,sp=true,microbatches=4,dtype=[fp64,fp32,bf16]"}}));
  ASSERT_EQ(result.cases.size(), 3);
  for (const CaseResult& one : result.cases) EXPECT_TRUE(passes(one));
}

// Under PyTorch's own order of transfers and gathers too.
TEST(AUsersSchedule, PassesWithOrWithoutItsCommunication) {
  for (const char* name : {"ZBVZeroBubble_pp2_v2_m4_with_comms",
                           "Interleaved1F1B_pp4_v2_m8_with_comms", "DualPipeV_pp2_v2_m4"}) {
    const std::string layout =
        fmt::format("fsdp=2,dtype=fp64,schedule={}.csv", test_data("schedules/").string() + name);
    EXPECT_TRUE(passes(run_small(
        layout, {}, {"data.global_batch=16", "model.num_hidden_layers=8", "training.steps=3"})));
  }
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

TEST(TwoTrainedWeightsThatErrTheSameWay, PassInBf16SinceTheReferenceErrsThatWayToo) {
  const CaseResult result = run_small(
      "tp=2,cp=2,dtype=bf16", {},
      {"seed=2", "model.family=llava", "model.frozen=[vision_tower,model,lm_head]",
       "model.vision_hidden_size=32", "model.vision_intermediate_size=96",
       "model.intermediate_size=48", "model.vocab_size=37", "model.num_hidden_layers=2",
       "data.global_batch=4", "data.seq_len=16", "training.steps=2", "training.validate_every=2"});
  EXPECT_TRUE(passes(result));
}

TEST(ALossThatIsSummedInFp32, HasTheWrongDtypeThoughItIsOnlyOneUnitOff) {
  const CaseResult result = run_small("dp=2", {"site=val_loss/all_reduce_replicas,effect=cast"});
  EXPECT_EQ(first_finding(result.judgement), "dtype 3 val_loss/all_reduce_replicas");
}

TEST(AnOptionWithoutItsAxis, IsSaidToDoNothing) {
  const CaseResult result = run_small("sp=true,cp_method=all_gather", {}, {"training.steps=3"});
  EXPECT_THAT(result.judgement.notes(),
              testing::ElementsAre(testing::HasSubstr("tp = 1"), testing::HasSubstr("cp = 1")));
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
