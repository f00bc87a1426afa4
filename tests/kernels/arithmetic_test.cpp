// The arithmetic that all the devices share.
#include <numeric>

#include "kernels/elementary.h"
#include "kernels/limbs.h"
#include "tests/support.h"

namespace parity {
namespace {

limbs::Sum<double> sum_of(std::span<const double> terms) {
  limbs::Sum<double> sum;
  for (const double term : terms) sum.add(term);
  return sum;
}

TEST(Limbs, GiveOneTotalInEveryOrderAndPartitionWherePlainSumsDoNot) {
  std::vector<double> terms = random_array({1000}, "terms").values;
  for (int i = 0; i < 1000; ++i) terms[i] = std::ldexp(terms[i], 15 - i % 110);
  const double total = sum_of(terms).total();
  EXPECT_NEAR(total, static_cast<double>(std::accumulate(terms.begin(), terms.end(), 0.0L)), 1e-11);

  std::set<double> plain;
  for (Index cut = 1; cut < 1000; cut += 37) {
    std::ranges::rotate(terms, terms.begin() + cut);
    limbs::Sum<double> first = sum_of(std::span(terms).first(cut));
    if (cut % 2 == 0) first.carry();
    first.add(sum_of(std::span(terms).subspan(cut)));
    EXPECT_EQ(first.total(), total);
    plain.insert(std::accumulate(terms.begin(), terms.end(), 0.0));
  }
  EXPECT_GT(plain.size(), 1);
}

TEST(Limbs, HoldAsManyTermsAsTheyPromise) {
  const double term = limbs::kHighUnit / 2 - limbs::kMiddleUnit;  // the fullest middle limb
  limbs::Sum<double> sum;
  for (Index i = 1; i < limbs::kMostTerms; ++i) sum.add(term);
  EXPECT_EQ(sum.total(), term * (limbs::kMostTerms - 1));
}

template <class R>
void expect_within_two_spacings(R actual, long double right) {
  ASSERT_LE(std::abs(actual - right), 2 * std::numeric_limits<R>::epsilon() * std::abs(right));
}

TEST(Elementary, ExpAndLogAreWithinTwoSpacings) {
  for (const double draw : random_array({5000}, "arguments").values) {
    const auto narrow = static_cast<float>(80 * draw);
    expect_within_two_spacings(elementary::exp(narrow), std::exp(1.0L * narrow));
    expect_within_two_spacings(elementary::exp(700 * draw), std::exp(1.0L * (700 * draw)));
    for (const double x : {1 + draw / 2, 1 + draw / 1e6, std::exp(80 * draw)}) {
      expect_within_two_spacings(elementary::log(x), std::log(1.0L * x));
      expect_within_two_spacings(elementary::log(static_cast<float>(x)),
                                 std::log(1.0L * static_cast<float>(x)));
    }
  }
  EXPECT_EQ(elementary::log(0.0), -HUGE_VAL);
  EXPECT_EQ(elementary::log(HUGE_VAL), HUGE_VAL);
  EXPECT_THAT(elementary::log(-1.0), testing::IsNan());
  EXPECT_THAT(elementary::log(std::nan("")), testing::IsNan());
}

}  // namespace
}  // namespace parity
