#include <regex>

#include "parallel/schedule/generators.h"
#include "parallel/schedule/passes.h"
#include "tests/property.h"

namespace parity {
namespace {

// Each file holds the order that PyTorch 2.10 executes, and is named for its layout.
TEST(Schedules, HavePyTorchsOrderOfActions) {
  std::set<ScheduleKind> seen;
  for (const auto& entry : std::filesystem::directory_iterator(test_data("schedules"))) {
    const Path& file = entry.path();
    const std::string name = file.stem();
    std::smatch part;
    ASSERT_TRUE(std::regex_match(name, part, std::regex(R"((\w+)_pp(\d+)_v(\d+)_m(\d+))")));
    const auto kind = static_cast<ScheduleKind>(std::ranges::find(kScheduleNames, part.str(1)) -
                                                kScheduleNames.begin());
    const Layout layout{.pp = std::stoi(part[2]),
                        .microbatches = std::stoi(part[4]),
                        .schedule = kind,
                        .stages_per_rank = std::stoi(part[3])};
    EXPECT_EQ(to_csv(generate_schedule(layout)), read_text(file)) << name;
    seen.insert(kind);
  }
  EXPECT_EQ(seen.size(), kScheduleNames.size());
}

// Runs the lists with sends that wait for their receives. Gives the actions that never ran.
Index actions_left(const Schedule& schedule) {
  std::vector<std::span<const Action>> rest(schedule.actions.begin(), schedule.actions.end());
  const auto advance = [&](std::span<const Action>& own) {
    const auto [stage, verb, microbatch] = own.front();
    if (verb == Verb::receive_forward || verb == Verb::receive_backward) return false;
    if (verb == Verb::send_forward || verb == Verb::send_backward) {
      const Action receive = verb == Verb::send_forward
                                 ? Action{stage + 1, Verb::receive_forward, microbatch}
                                 : Action{stage - 1, Verb::receive_backward, microbatch};
      auto& peer = rest[schedule.rank_of_stage.at(receive.stage)];
      if (peer.empty() || peer.front() != receive) return false;
      peer = peer.subspan(1);
    }
    own = own.subspan(1);
    return true;
  };
  while (std::ranges::any_of(rest, [&](auto& own) { return !own.empty() && advance(own); })) {
  }
  Index left = 0;
  for (const auto& own : rest) left += std::ssize(own);
  return left;
}

TEST(Schedules, NeverDeadlockEvenWhereASendWaitsForItsReceive) {
  check_property(150, [] {
    Layout layout{.pp = any_of(1, 6),
                  .microbatches = any_of(1, 13),
                  .schedule = static_cast<ScheduleKind>(any_of(0, kScheduleNames.size() - 1))};
    if (default_stages_per_rank(layout.schedule) > 1) layout.stages_per_rank = any_of(1, 3);
    const Workload workload{.model = {.num_hidden_layers = 18, .num_key_value_heads = 1},
                            .data = {.global_batch = layout.microbatches}};
    RC_PRE(!find_obstacle(layout, workload));
    const Schedules schedules(generate_schedule(layout));
    RC_ASSERT(actions_left(schedules.training) == 0);
    RC_ASSERT(actions_left(schedules.validation) == 0);
    RC_ASSERT(!std::regex_search(to_csv(schedules.validation), std::regex(R"([BIW]\d|REDUCE)")));
  });
}

TEST(Schedules, CrossedSendsAreADeadlock) {
  const Schedule crossed{{{{0, Verb::send_forward, 1}, {0, Verb::receive_backward, 0}},
                          {{1, Verb::send_backward, 0}, {1, Verb::receive_forward, 1}}},
                         {0, 1}};
  EXPECT_EQ(actions_left(crossed), 4);
}

}  // namespace
}  // namespace parity
