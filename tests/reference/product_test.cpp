#include "reference/product.h"

#include <cmath>

#include "core/random.h"
#include "tests/support.h"

namespace parity::reference {
namespace {

template <class S>
class Product : public testing::Test {
 protected:
  // A matrix inside a larger one, by rows or by columns.
  struct Stored {
    Stored(Index rows, Index columns, bool transposed, Index gap, std::string_view name) {
      const Index stride = (transposed ? rows : columns) + gap;
      std::vector<double> draws((transposed ? columns : rows) * stride + 1);
      Random(1, name).fill_uniform(draws);
      for (const double draw : draws) values.push_back(static_cast<S>(draw - 0.5));
      view = {values.data(), rows, columns, transposed ? 1 : stride, transposed ? stride : 1};
    }
    View<const S> read() const {
      return {view.data, view.rows, view.columns, view.down, view.along};
    }

    std::vector<S> values;
    View<S> view{};
  };

  static void by_definition(View<const S> a, View<const S> b, View<S> c, Into into) {
    for (Index n = 0; n < c.rows * c.columns; ++n) {
      const Index i = n / c.columns;
      const Index j = n % c.columns;
      if (into == Into::replace) *c.at(i, j) = 0;
      for (Index first = 0; first < a.columns; first += 256) {
        S chain = 0;
        for (Index k = first; k < std::min(first + 256, a.columns); ++k)
          chain = std::fma(*a.at(i, k), *b.at(k, j), chain);
        *c.at(i, j) += chain;
      }
    }
  }
};
using Scalars = testing::Types<float, double>;
TYPED_TEST_SUITE(Product, Scalars, );

TYPED_TEST(Product, HasTheBitsOfItsDefinitionForAnySizesStridesAndThreads) {
  using Factor = TestFixture::Stored;
  constexpr std::array<Index, 12> kSizes{1, 2, 5, 6, 8, 11, 16, 23, 40, 67, 270, 531};
  const Random random(7, "products");
  ThreadPool pool(3);
  Index draws = 0;
  const auto pick = [&](Index bound) { return random.below(bound, draws++); };
  for (int trial = 0; trial < 300; ++trial) {
    const Index m = kSizes.at(pick(11));
    const Index n = kSizes.at(pick(12));
    const Index k = trial % 50 == 0 ? 0 : kSizes.at(pick(m * n > 20000 ? 6 : 12));
    const Factor a(m, k, pick(2) == 0, 200 * pick(2), "a");
    const Factor b(k, n, pick(2) == 0, 200 * pick(2), "b");
    const Into into = pick(2) == 0 ? Into::replace : Into::add;
    const Factor actual(m, n, false, 3, "c");
    const Factor expected(m, n, false, 3, "c");

    multiply(a.read(), b.read(), actual.view, into, pick(2) == 0 ? &pool : nullptr);
    TestFixture::by_definition(a.read(), b.read(), expected.view, into);

    ASSERT_TRUE(actual.values == expected.values) << m << " × " << k << " × " << n;
  }
}

}  // namespace
}  // namespace parity::reference
