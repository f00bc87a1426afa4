#include <regex>

#include "parallel/schedule/generators.h"
#include "parallel/schedule/passes.h"
#include "scenarios/layout_constraints.h"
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
    ASSERT_TRUE(
        std::regex_match(name, part, std::regex(R"((\w+)_pp(\d+)_v(\d+)_m(\d+)(_with_comms)?)")));
    const auto kind = static_cast<ScheduleKind>(std::ranges::find(kScheduleNames, part.str(1)) -
                                                kScheduleNames.begin());
    const Layout layout{.pp = std::stoi(part[2]),
                        .microbatches = std::stoi(part[4]),
                        .schedule = kind,
                        .stages_per_rank = std::stoi(part[3])};
    const Schedule generated = generate_schedule(layout);
    EXPECT_EQ(to_csv(read_schedule_file(file).schedule), read_text(file)) << name;
    EXPECT_EQ(to_csv(part[5].matched ? Schedules(generated, 0).training : generated),
              read_text(file))
        << name;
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
    const Schedules schedules(generate_schedule(layout), any_of(0, layout.stages() - 1));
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

TEST(AScheduleFile, ReadsTheSameAsASpreadsheetSavesIt) {
  const TempFolder folder;
  const Path file = folder.write(
      "s.csv", "\xEF\xBB\xBF\"0f0\";0F1;;0B0; 0B1;\r\n\r\n;1F0;1I0;(1F1;1W0)OVERLAP_F_B;1B1");
  EXPECT_EQ(to_csv(read_schedule_file(file).schedule),
            "0F0,0F1,0B0,0B1\n1F0,1I0,(1F1;1W0)OVERLAP_F_B,1B1\n");
}

TEST(AScheduleFile, ThatOmitsRepeatsOrMisordersIsRefusedWithItsRowAndCell) {
  const TempFolder folder;
  for (const auto& [text, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"0F0,0F1,0B0\n1F0,1B0,1F1,1B1", "row 1, cell 2: 0F1 is never followed by 0B1"},
           {"0F0,0B0\n1F0,1I0", "row 2, cell 2: 1I0 is never followed by 1W0"},
           {"0F0,0B0\n1F0,1B0,1F1,1B1",
            "row 1, cell 2: 0B0 ends its stage, which never runs microbatch 1"},
           {"0F0,0B0\n1F0,,1F0,1B0", "row 2, cell 3: 1F0 repeats 1F0 in row 2, cell 1"},
           {"0F0,0B0,0W0", "row 1, cell 3: 0W0 repeats 0B0"},
           {"0F0,0W0,0I0", "row 1, cell 2: 0W0 comes before 0I0"},
           {"0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1",
            "row 1, cell 2: 0B0 waits for 1B0 in row 2, cell 3"},
           {"0F0,0SEND_F0,0B0\n1RECV_F0,1F0,1B0,1SEND_B0", "row 1, cell 3: 0B0 needs 0RECV_B0"},
           {"0UNSHARD,0F0,0RESHARD,0B0", "row 1, cell 4: 0B0 needs the stage's weights"},
           {"0F0,0REDUCE_GRAD,0B0", "row 1, cell 2: 0REDUCE_GRAD comes before 0B0"},
           {"0F0,0B0\n2F0,2B0", "row 2, cell 1: this is stage 2, but no row has stage 1"},
           {"0F0,0X0", "row 1, cell 2: \"0X0\" is not an action"}}) {
    const Path file = folder.write("s.csv", text);
    EXPECT_THAT(problem_of([&] { read_schedule_file(file); }).cause, testing::StartsWith(cause));
  }
}

TEST(AScheduleFile, IsRefusedWithoutAnyOneOfItsActionsOrWithItTwice) {
  const TempFolder folder;
  const Schedule whole =
      read_schedule_file(test_data("schedules/ZBVZeroBubble_pp2_v2_m4_with_comms.csv")).schedule;
  for (const int rank : {0, 1}) {
    for (Index i = 0; i < std::ssize(whole.actions[rank]); ++i) {
      std::array changed{whole, whole};
      changed[0].actions[rank].erase(changed[0].actions[rank].begin() + i);
      changed[1].actions[rank].push_back(whole.actions[rank][i]);
      for (const Schedule& schedule : changed) {
        const Path file = folder.write("s.csv", to_csv(schedule));
        EXPECT_EQ(problem_of([&] { read_schedule_file(file); }).where.line, rank + 1)
            << to_string(whole.actions[rank][i]);
      }
    }
  }
}

}  // namespace
}  // namespace parity
