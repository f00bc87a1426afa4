#include "parallel/comm/call_arbiter.h"

#include <fmt/format.h>

#include "tests/support.h"

namespace parity {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class ThreeRanks : public testing::Test {
 protected:
  Call send(int rank, int peer, Dtype dtype = Dtype::fp32) const {
    return {.rank = rank, .kind = CallKind::send, .group = group, .peer = peer, .dtype = dtype};
  }
  Call receive(int rank, int peer) const {
    return {.rank = rank, .kind = CallKind::receive, .group = group, .peer = peer};
  }
  Call all_reduce(int rank) const { return {.rank = rank, .group = group}; }

  // "rank: places" for each clearance.
  std::vector<std::string> announce(const std::vector<Call>& calls) {
    std::vector<std::string> cleared;
    for (const auto& [rank, places] : arbiter.announce(calls.at(0).rank, calls)) {
      cleared.push_back(fmt::format("{}: {}", rank, fmt::join(places, " ")));
    }
    return cleared;
  }

  std::shared_ptr<const Group> group = std::make_shared<Group>(Group{"all", {0, 1, 2}});
  CallArbiter arbiter{3};
};

TEST_F(ThreeRanks, ACollectiveIsClearedWhenItsLastRankArrives) {
  EXPECT_THAT(announce({all_reduce(2)}), IsEmpty());
  EXPECT_THAT(announce({all_reduce(0)}), IsEmpty());
  EXPECT_THAT(announce({all_reduce(1)}), ElementsAre("0: 0", "1: 0", "2: 0"));
  EXPECT_THAT(arbiter.stuck_calls(), IsEmpty());
}

TEST_F(ThreeRanks, TheCallsOfOneIssueAreClearedApartAndHoldUpTheNext) {
  announce({receive(0, 1), receive(0, 2)});
  announce({send(0, 2)});
  EXPECT_THAT(announce({send(2, 0)}), ElementsAre("0: 1", "2: 0"));
  EXPECT_THAT(announce({receive(2, 0)}), IsEmpty());
  EXPECT_THAT(announce({send(1, 0)}), ElementsAre("0: 0", "1: 0", "0: 0", "2: 0"));
}

TEST_F(ThreeRanks, TwoThatSendFirstAreStuckThoughEveryCallHasItsMatch) {
  for (const Call& call : {send(0, 1), receive(0, 1), send(1, 0), receive(1, 0)}) {
    EXPECT_THAT(announce({call}), IsEmpty());
  }
  ASSERT_EQ(arbiter.stuck_calls().size(), 2);
  EXPECT_THAT(arbiter.stuck_calls()[0].awaited, ElementsAre(1));
  EXPECT_FALSE(arbiter.mismatch());
}

TEST_F(ThreeRanks, CallsThatDisagreeAreNeverCleared) {
  announce({send(0, 1, Dtype::bf16)});
  EXPECT_THAT(announce({receive(1, 0)}), IsEmpty());
  EXPECT_EQ(arbiter.mismatch().value().aspect, Mismatch::Aspect::dtype);
}

}  // namespace
}  // namespace parity
