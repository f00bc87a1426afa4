#include "harness/run/second_look.h"

#include <gmock/gmock.h>

namespace parity {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

CaseResult with_curve_off_at(int step) {
  CaseResult result;
  result.judgement.fail({{Check::grad_norm, step}, {"it is off"}, Measurement{Rule::curve, 2, 1}});
  return result;
}

TEST(SecondLook, ChecksTheStepOfACurveAndThenEveryEarlierOne) {
  const CaseResult result = with_curve_off_at(5);
  const std::set<int> second = steps_to_explain(result, {1, 9});
  EXPECT_THAT(second, ElementsAre(1, 4, 5, 9));
  EXPECT_THAT(steps_to_explain(result, second), ElementsAre(1, 2, 3, 4, 5, 9));
}

TEST(SecondLook, AWrongTensorNeedsNoProof) {
  CaseResult result = with_curve_off_at(5);
  result.judgement.fail({{Check::gradient, 5}, {"it is off"}, Measurement{Rule::tensor, 2, 1}});
  EXPECT_FALSE(needs_proof(result, {4, 5}));
}

TEST(SecondLook, AFullDiskIsNoReasonToFail) {
  constexpr std::uintmax_t kGigabyte = 1'000'000'000;
  CaseResult result = with_curve_off_at(88);
  EXPECT_FALSE(doubt_without_room(90, {kGigabyte, 180 * kGigabyte}, result));
  EXPECT_EQ(result.verdict(), Verdict::fail);

  EXPECT_TRUE(doubt_without_room(90, {kGigabyte, 179 * kGigabyte}, result));
  EXPECT_EQ(result.verdict(), Verdict::inconclusive);
  EXPECT_THAT(result.judgement.doubted().value_or(""), HasSubstr("180 GB free"));
}

}  // namespace
}  // namespace parity
