#include "harness/run/memory.h"
#include "scenarios/seed_folder.h"
#include "tests/support.h"

namespace parity {
namespace {

TEST(EveryStep, IsCheckedUnlessTheTraceIsHugeOrWouldFillHalfTheDisk) {
  const auto has_room = [](const std::string& steps, double free_bytes, const Layout& layout = {}) {
    const Scenario scenario = small_scenario({{"training.steps=" + steps}});
    return has_room_for_every_step(scenario, layout, free_bytes);
  };
  // A step takes up to 1.1 MB.
  EXPECT_TRUE(has_room("3000", 1e12));
  EXPECT_FALSE(has_room("5000", 1e12));
  EXPECT_TRUE(has_room("100", 300e6));
  EXPECT_FALSE(has_room("100", 150e6));
  EXPECT_TRUE(has_room("100", 300e6, {.dp = 4}));
  EXPECT_FALSE(has_room("100", 300e6, {.dp = 4, .transport = TransportKind::gloo}));
}

TEST(ARunTooLongToCheckWhole, IsCheckedWhereSomethingNewHappens) {
  const Scenario scenario =
      small_scenario({{"training.steps=12", "training.clip_norm=1000"}, {"resume_at=7"}});
  const SeedData seed = make_seed(scenario.workload, std::nullopt);
  ThreadPool pool(1);
  Progress silent;
  const Oracle oracle(scenario.workload, seed, Maker::engine, {}, {}, pool, silent);
  EXPECT_THAT(oracle.telling_steps(scenario.cases.at(0)), testing::ElementsAre(1, 2, 4, 8, 12));
}

TEST(ALargeModel, RunsOneJobAtATimeUnlessMoreAreAskedFor) {
  const Scenario large = small_scenario({{"model.vocab_size=1000000"}});
  const auto jobs = [](const Scenario& scenario, std::optional<int> asked) {
    return budget_memory(scenario, asked, 8, 1e12, true).jobs;
  };
  EXPECT_EQ(jobs(small_scenario({}), std::nullopt), 8);
  EXPECT_EQ(jobs(large, std::nullopt), 1);
  EXPECT_EQ(jobs(large, 3), 3);
}

}  // namespace
}  // namespace parity
