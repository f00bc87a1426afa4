#include "scenarios/layout_constraints.h"
#include "scenarios/nearest_layout.h"
#include "tests/property.h"

namespace parity {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Scenario read(std::string_view text, const Overrides& overrides = {}) {
  const TempFolder folder;
  return read_scenario(folder.write("scenario.toml", text), overrides);
}

std::vector<std::string> names_of(const Scenario& scenario) {
  std::vector<std::string> names;
  for (const Case& one : scenario.cases) names.push_back((one.skipped ? "skip " : "") + one.name);
  return names;
}

TEST(Scenario, ListsMultiplyAndAnImpossibleCombinationIsSkipped) {
  const Scenario scenario = read("[[layout]]\ntp = [2, 3]\ndtype = ['fp64', 'bf16']");
  EXPECT_THAT(names_of(scenario),
              ElementsAre("tp2-fp64", "skip tp3-fp64", "tp2-bf16", "skip tp3-bf16"));
  EXPECT_EQ(scenario.cases[1].skipped, "tp = 3 does not divide num_key_value_heads = 4");
}

TEST(Scenario, CommandLineLayoutsReplaceTheFilesAndKeepItsDefaults) {
  const Scenario scenario =
      read("[defaults]\nmicrobatches = 4\n[[layout]]\ntp = 2",
           {{"training.betas=[0.8, 0.9]", "seed=5"}, {"fsdp=2,pp=2,schedule=[gpipe,LoopedBFS]"}});
  EXPECT_THAT(names_of(scenario), ElementsAre("fsdp2-pp2-GPipe-microbatches4-fp32",
                                              "fsdp2-pp2-LoopedBFS-microbatches4-fp32"));
  EXPECT_EQ(scenario.workload.seed, 5);
  EXPECT_EQ(scenario.workload.training.beta1, 0.8);
}

TEST(Scenario, ReadsTheSameAsWindowsSavesIt) {
  const Scenario scenario = read("\xEF\xBB\xBFseed = 3\r\n\r\n[[layout]]\r\ntp = 2\r\n");
  EXPECT_EQ(scenario.workload.seed, 3);
  EXPECT_THAT(names_of(scenario), ElementsAre("tp2-fp32"));
}

TEST(Scenario, AMistakeIsReportedWithItsLineCauseAndRemedy) {
  struct Mistake {
    const char* text;
    int line;
    const char* cause;
    const char* remedy;
  };
  for (const auto& [text, line, cause, remedy] : std::initializer_list<Mistake>{
           {"[training]\n\nstpes = 3", 3, "stpes", "steps"},
           {"[trainig]\nsteps = 3", 1, "unknown table", "training"},
           {"[[layout]]\nfsdp = 2\ntp = 3", 3, "does not divide", "1, 2, 4"},
           {"[[layout]]\npp = 16\nmicrobatches = 16", 2, "16 stages", "lower pp"},
           {"[[layout]]\nfsdp = 4\nmicrobatches = 8", 3, "4 × microbatches 8 = 32", "1, 2, 4"},
           {"[[layout]]\nschedule = 'GPip'", 2, "GPip", "GPipe"},
           {"[[layout]]\ntp = 2\n[[layout]]\ntp = 2", 3, "already given", "remove"},
           {"[[layout]]\ntp = []", 2, "empty", "at least one"},
           {"[[layout]]\ntp = 0", 2, "tp = 0", ""},
           {"[training]\nlr = nan", 2, "lr", ""},
           {"[training]\nsteps = 'ten'", 2, "steps", ""},
           {"[model]\nmlp_bias = true", 2, "biases in the MLP", ""},
           {"[check]\nsteps = [11]", 2, "11", ""},
           {"seed = 1\nseed = 2", 2, "not valid TOML", ""},
           {"format = 2", 1, "newer", "upgrade"},
           {"seed_dir = 'nowhere'", 1, "not a folder", "config.json"}}) {
    SCOPED_TRACE(text);
    const Problem problem = problem_of([source = text] { read(source); });
    EXPECT_THAT(problem.where.source, testing::EndsWith("scenario.toml"));
    EXPECT_EQ(problem.where.line, line);
    EXPECT_THAT(problem.cause, HasSubstr(cause));
    EXPECT_THAT(problem.remedy, HasSubstr(remedy));
  }
}

TEST(AnImpossibleLayout, IsRefusedWithItsArithmeticAndTheNearestThatWorks) {
  for (const auto& [set, layout, cause, nearest] :
       std::initializer_list<std::array<const char*, 4>>{
           {"seed=1", "tp=3", "tp = 3 does not divide num_key_value_heads = 4", "tp = 4"},
           {"seed=1", "cp=3", "2 × cp 3 = 6 does not divide seq_len = 64", "cp = 4"},
           {"data.seq_len=12", "cp=2,tp=4,sp=true", "cp 2 × tp 4 = 8 does not divide seq_len = 12",
            "cp = 3"},
           {"seed=1", "dp=3,fsdp=2", "dp 3 × fsdp 2 = 6 does not divide global_batch = 16",
            "dp = 4"},
           {"seed=1", "pp=2,microbatches=2,schedule=DualPipeV", "2 × pp, but 2 < 4",
            "microbatches = 4"},
           {"seed=1", "pp=2,microbatches=2,layers_per_stage=[3,4]", "adds up to 7",
            "no layers_per_stage"},
           {"seed=1", "resume_at=10", "leaves none of the 10 steps", "resume_at = 9"},
           {"model.family=eagle", "pp=2,microbatches=2", "eagle trains 1 layer", "pp = 1"},
           {"model.family=llava", "pp=4,microbatches=4,encoder_stages=2",
            "would split the vision encoder", "encoder_stages = 1"}}) {
    const Problem problem =
        problem_of([overrides = Overrides{{set}, {layout}}] { read("", overrides); });
    EXPECT_THAT(problem.cause, HasSubstr(cause));
    EXPECT_THAT(problem.remedy,
                testing::EndsWith(std::string("the nearest layout that works has ") + nearest));
  }
}

TEST(AnImpossibleLayout, AlwaysHasANearestThatWorks) {
  const std::array workloads{small_scenario({}).workload,
                             small_scenario({{"model.family=llava"}}).workload,
                             small_scenario({{"model.family=eagle"}}).workload};
  check_property(60, [&] {
    const Workload& workload = workloads.at(any_of(0, 2));
    const Layout layout{.pp = any_of(1, 5),
                        .dp = any_of(1, 5),
                        .fsdp = any_of(1, 5),
                        .cp = any_of(1, 4),
                        .tp = any_of(1, 4),
                        .microbatches = any_of(1, 7),
                        .schedule = static_cast<ScheduleKind>(any_of(0, kScheduleNames.size() - 1)),
                        .stages_per_rank = any_of(1, 3),
                        .encoder_stages = any_of(0, 2),
                        .sp = any_of(0, 1) == 1};
    RC_PRE(find_obstacle(layout, workload).has_value());
    const NearestLayout nearest = nearest_layout(layout, workload);
    RC_ASSERT(!find_obstacle(nearest.layout, workload));
    RC_ASSERT(nearest.changes != "no key but dtype");
  });
}

TEST(Scenario, TellsScheduleFilesOfOneNameApart) {
  const TempFolder a;
  const TempFolder b;
  const auto resumed = [&](const TempFolder& folder) {
    const std::string layout =
        "schedule=" + a.write("s.csv", "0F0,0B0").string() +
        ",resume_at=1,resume_as={schedule=" + folder.write("s.csv", "0F0,0I0,0W0").string() + "}";
    const Case one = read("", {{}, {layout}}).cases.at(0);
    return one.layout_at(2) == one.layout;
  };
  EXPECT_TRUE(resumed(a));
  EXPECT_FALSE(resumed(b));
}

TEST(Scenario, AMistakeOnTheCommandLineNamesItsArgument) {
  EXPECT_EQ(problem_of([] { read("", {{"training.step=3"}}); }).where.source,
            "--set training.step=3");
  EXPECT_EQ(problem_of([] { read("", {{}, {"tp"}}); }).where.source, "--layout tp");
}

}  // namespace
}  // namespace parity
