#include "tests/support.h"

namespace parity {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kSomeSteps = "check.steps=[1,2,4,6]";

class PlantedFault : public testing::TestWithParam<const char*> {
 protected:
  static CaseResult run(const std::string& fault) {
    CaseResult result = run_small(
        std::string("fsdp=2,tp=2,pp=2,microbatches=2,dtype=") + GetParam(), {fault}, {kSomeSteps});
    EXPECT_EQ(result.verdict(), Verdict::fail) << fault;
    return result;
  }

  static std::string found(const std::string& fault) { return first_finding(run(fault).judgement); }
};

TEST_P(PlantedFault, ADroppedAllReduceIsNamedByItsLayer) {
  EXPECT_EQ(found("site=model.layers.2.mlp/all_reduce,effect=skip,step=2"),
            "replica 2 model.layers.2");
}

TEST_P(PlantedFault, AnAllReduceThatOneRankDropsIsNamedByItsCall) {
  const CaseResult result = run("site=model.layers.2.mlp/all_reduce,effect=skip,step=2,rank=5");
  EXPECT_EQ(first_finding(result.judgement), "protocol 2 model.layers.2.mlp/all_reduce");
  EXPECT_THAT(result.judgement.findings().at(0).explanation.ranks, ElementsAre(4, 5));
}

TEST_P(PlantedFault, GradientsScaledByOnePercentFailTheirStep) {
  EXPECT_THAT(found("site=*/reduce_scatter,effect=scale,step=2"),
              testing::StartsWith("gradient 2"));
}

TEST_P(PlantedFault, ADroppedEventWaitIsNamedByItsCallAndThenByTheTensorThatWasReadTooEarly) {
  const CaseResult result = run("site=pipeline/receive_forward/wait_result,effect=skip,step=2");
  EXPECT_EQ(first_finding(result.judgement), "protocol 2 pipeline/receive_forward");
  EXPECT_EQ(result.judgement.findings().at(1).subject.tensor, "model.layers.2");
  for (const std::string wait : {"wait_input", "wait_result"}) {
    EXPECT_EQ(found("site=model.layers.1.mlp/all_reduce/" + wait + ",effect=skip,step=4"),
              "protocol 4 model.layers.1.mlp/all_reduce");
  }
}

TEST_P(PlantedFault, CallsWhoseRanksAgreeOnAWrongDtypeAreNamedAtAnUncheckedStep) {
  EXPECT_EQ(found("site=pipeline/*_forward,effect=cast,step=5"),
            "dtype 5 pipeline/receive_forward");
  EXPECT_EQ(found("site=*.1.mlp/all_reduce,effect=cast,step=5"),
            "dtype 5 model.layers.1.mlp/all_reduce");
  EXPECT_EQ(found("site=lm_head.weight/reduce_scatter,effect=cast,step=5"),
            "dtype 5 lm_head.weight/reduce_scatter");
}

TEST_P(PlantedFault, AWarmUpSendOfAnotherDtypeIsNamedBeforeTheFirstStep) {
  const CaseResult result = run("site=pipeline/warm_up_send,effect=cast,rank=1");
  EXPECT_EQ(first_finding(result.judgement), "protocol 0 pipeline/warm_up_send");
  const Explanation& explanation = result.judgement.findings().at(0).explanation;
  EXPECT_THAT(explanation.ranks, ElementsAre(1, 5));
  EXPECT_THAT(
      explanation.message,
      testing::ContainsRegex(std::string("dtypes differ: rank 1 sends .* receives ") + GetParam()));
}

TEST_P(PlantedFault, ASkippedUpdateIsNamedByItsWeight) {
  EXPECT_EQ(found("site=model.norm.weight/adamw,effect=skip,step=2"), "update 2 model.norm.weight");
  EXPECT_EQ(found("site=model.norm.weight/adamw,effect=skip,step=5"), "update 5 model.norm.weight");
}

INSTANTIATE_TEST_SUITE_P(InEveryDtype, PlantedFault, testing::Values("fp64", "fp32", "bf16"));

TEST(OneGradientScaledByOnePercent, IsNamedWithTheRankThatHoldsIt) {
  const CaseResult result = run_small(
      "fsdp=3", {"site=*.1.mlp.up_proj.weight/reduce_scatter,effect=scale,step=2,rank=1"});
  EXPECT_EQ(first_finding(result.judgement), "gradient 2 model.layers.1.mlp.up_proj.weight");
  EXPECT_THAT(result.judgement.findings().at(0).explanation.ranks, ElementsAre(1));
}

TEST(AFaultAtAnUncheckedStep, IsFoundInTheCurvesAndThenNamedByASecondRun) {
  const CaseResult gradient =
      run_small("fsdp=2", {"site=lm_head.weight/reduce_scatter,effect=scale,step=3"}, {kSomeSteps});
  EXPECT_EQ(first_finding(gradient.judgement), "gradient 3 lm_head.weight");
  EXPECT_TRUE(gradient.checked_steps.contains(3));

  const CaseResult update =
      run_small("fsdp=2", {"site=lm_head.weight/adamw,effect=skip,step=5"}, {kSomeSteps});
  EXPECT_EQ(first_finding(update.judgement), "update 5 lm_head.weight");
}

TEST(AFaultTooSmallForTheCurves, IsFoundAtAnyStepByDefault) {
  const std::string fault =
      "site=*.3.mlp.up_proj.weight/reduce_scatter,effect=scale,factor=1.00003,step=5";
  EXPECT_TRUE(passes(run_small("fsdp=2", {fault}, {kSomeSteps})));
  EXPECT_EQ(first_finding(run_small("fsdp=2", {fault}).judgement),
            "gradient 5 model.layers.3.mlp.up_proj.weight");
}

TEST(GradientsRoundedToBf16, FailABf16Run) {
  const CaseResult result =
      run_small("microbatches=2,dtype=bf16", {"site=*/accumulate,effect=cast"});
  EXPECT_EQ(first_finding(result.judgement), "dtype 1 lm_head.weight");
}

TEST(GradientsRoundedToBf16, AreFoundInADenseWeightThatIsNamedForAnEmbedding) {
  for (const auto& [set, weight] :
       {std::pair<std::string, std::string>{"model.tie_word_embeddings=true",
                                            "model.embed_tokens.weight"},
        {"model.family=llava", "vision_tower.patch_embedding.weight"}}) {
    const CaseResult result =
        run_small("microbatches=4,dtype=bf16", {"site=" + weight + "/accumulate,effect=cast"},
                  {set, "training.steps=1"});
    EXPECT_EQ(first_finding(result.judgement), "dtype 1 " + weight);
  }
}

TEST(ARaceThatTheRunHappensToWin, StillFails) {
  const CaseResult result =
      run_small("fsdp=2", {"site=model.layers.1/reduce_scatter/wait_input,effect=skip"});
  ASSERT_EQ(result.judgement.findings().size(), 1);
  EXPECT_THAT(first_finding(result.judgement),
              testing::MatchesRegex("protocol 1 model.layers.1.*/reduce_scatter"));
}

TEST(ALossThatIsNotReduced, IsNamedThoughEveryTensorIsRight) {
  const CaseResult result = run_small("fsdp=2", {"site=val_loss/all_reduce_fsdp,effect=skip"});
  EXPECT_EQ(first_finding(result.judgement), "replica 3");
}

TEST(AReceiveThatIsNeverAnswered, IsADeadlockWithItsRanks) {
  const CaseResult result =
      run_small("pp=2,microbatches=2", {"site=pipeline/warm_up_send,effect=skip"});
  EXPECT_EQ(first_finding(result.judgement), "deadlock 0 pipeline/warm_up_receive");
  EXPECT_THAT(result.judgement.findings().at(0).explanation.ranks, ElementsAre(0, 1));
}

TEST(AFaultThatNeverStrikes, IsAnErrorAndNoPass) {
  const CaseResult result = run_small("fsdp=2", {"site=*.mlp/all_reduce,effect=skip"});
  EXPECT_EQ(result.verdict(), Verdict::error);
  EXPECT_THAT(result.reason().value_or(""), HasSubstr("never struck"));
}

// Each feature's own sum or transfer, dropped or spoilt on all the ranks that make it.
TEST(AFaultOfOneFeature, IsNamedWhereItFirstShows) {
  struct Planted {
    const char* layout;
    const char* set;
    const char* fault;
    const char* finding;
  };
  constexpr const char* kPlain = "seed=7";
  constexpr const char* kTied = "model.tie_word_embeddings=true";
  constexpr const char* kDropout = "model.attention_dropout=0.1";
  for (const auto& [layout, set, fault, finding] : std::initializer_list<Planted>{
           {"cp=2", kPlain, "*.1.self_attn/ring_keys,effect=scale", "activation 1 model.layers.1"},
           {"cp=3", kPlain, "*.1.self_attn/ring_key_gradients,effect=scale",
            "gradient 1 model.layers.1.self_attn.v_proj.weight"},
           {"cp=2,cp_method=all_gather", kPlain, "*.1.*/reduce_scatter_key_gradients,effect=scale",
            "gradient 1 model.layers.1.self_attn.v_proj.weight"},
           {"cp=2", kPlain, "*.weight/all_reduce_replicas,effect=skip", "replica 1 lm_head.weight"},
           {"dp=2,fsdp=2", kPlain, "*.weight/all_reduce_replicas,effect=cast",
            "dtype 1 model.embed_tokens.weight/all_reduce_replicas"},
           {"tp=2,sp=true", kPlain, "*.weight/all_reduce_tp,effect=skip",
            "replica 1 model.norm.weight"},
           {"tp=2,tp_overlap=true", kPlain, "*.2.mlp/ring_add,effect=skip",
            "activation 1 model.layers.2"},
           {"tp=2,tp_overlap=true", kPlain, "*.2.mlp/ring_gather/wait_result,effect=skip",
            "protocol 1 model.layers.2.mlp/ring_gather"},
           {"pp=2,microbatches=2", kTied, "*/add_tied,effect=skip",
            "replica 1 model.embed_tokens.weight"},
           {"tp=2", kDropout, "*.3.*/dropout_mask,effect=scale", "activation 1 model.layers.3"},
           {"tp=2", "training.validate_at_start=true", "lm_head/forward,effect=scale,step=0",
            "activation 0 lm_head"},
           {"cp=2", "model.family=eagle", "eagle_inputs/shift_tokens,effect=scale",
            "activation 1 eagle_inputs"},
           {"cp=2", "model.family=eagle", "eagle/shift_gradient,effect=scale",
            "gradient 1 eagle.layers.0.mlp.down_proj.weight"},
           {"cp=2", "model.family=llava", "*/place_patches_gradient,effect=scale,rank=1",
            "gradient 1 multi_modal_projector"}}) {
    const CaseResult result = run_small(layout, {std::string("site=") + fault},
                                        {set, "data.seq_len=12", "training.steps=2"});
    EXPECT_EQ(first_finding(result.judgement), finding) << fault;
  }
}

}  // namespace
}  // namespace parity
