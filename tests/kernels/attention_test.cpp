// The attention kernels of every device against the reference's fp64 attention.
#include <fmt/core.h>

#include "tests/kernels/every_device.h"

namespace parity {
namespace {

using namespace kernel;

// Row `row` of a tensor [2, positions, ...], as a matrix with a row for each position.
Tensor sequence(const Tensor& x, Index row) {
  const Index length = x.shape()[1];
  return x.view(row * x.elements() / 2, {length, x.elements() / 2 / length});
}

// Ranges that differ by row and by query. Some are empty.
Array ranges_of(Index queries, Index keys) {
  const Random random(1, "ranges");
  Array ranges{{2, queries, 2}, {}};
  for (Index i = 0; i < 2 * queries; ++i) {
    const Index first = random.below(keys, 2 * i);
    const Index count = i % 5 == 1 ? 0 : 1 + random.below(keys - first, 2 * i + 1);
    ranges.values.insert(ranges.values.end(),
                         {static_cast<double>(first), static_cast<double>(first + count)});
  }
  return ranges;
}

// Causal ranges, which leave whole tiles unseen: a window in one row, and documents in the other.
Array causal_ranges_of(Index queries, Index keys) {
  constexpr Index kWindow = 20;
  constexpr Index kDocument = 70;
  Array ranges{{2, queries, 2}, {}};
  for (Index i = 0; i < 2 * queries; ++i) {
    const Index own = std::min(i % queries, keys - 1);
    const Index first = i < queries ? std::max<Index>(0, own - kWindow) : own - own % kDocument;
    ranges.values.insert(ranges.values.end(),
                         {static_cast<double>(first), static_cast<double>(own + 1)});
  }
  return ranges;
}

// Random values, of which those below `threshold` become `below` and the others `above`.
Array coins(const Shape& shape, double threshold, double below, double above) {
  Array array = random_array(shape, "coins");
  for (double& value : array.values) value = value < threshold ? below : above;
  return array;
}

TEST_P(EveryDevice, AttentionUnderEachKindOfMask) {
  const auto check = [&](const AttentionGradient& back, Index row) {
    const Attention& k = back.forward;
    const Index heads = k.q.shape()[2];
    M mask = M::Ones(k.q.shape()[1], k.k.shape()[1]);
    if (k.mask.bias) mask = (read(k.mask.bias).array() == 0).cast<double>();
    const M ranges = k.mask.visible ? read(sequence(k.mask.visible, row)) : M();
    for (Index q = 0; q < ranges.rows(); ++q) {
      mask.row(q).head(std::lround(ranges(q, 0))).setZero();
      mask.row(q).tail(mask.cols() - std::lround(ranges(q, 1))).setZero();
    }
    std::vector<M> dropout;
    for (Index head = 0; k.mask.dropout && head < heads; ++head) {
      dropout.push_back(read(
          k.mask.dropout.view((row * heads + head) * mask.size(), {mask.rows(), mask.cols()})));
    }
    const reference::Qkv<P> x{read(sequence(k.q, row)), read(sequence(k.k, row)),
                              read(sequence(k.v, row))};
    reference::Attended<P> y = reference::attention(x, k.q.columns(), mask, dropout);
    expect(sequence(k.out, row), y.output);
    y.output = read(sequence(k.out, row));
    const auto [dq, dk, dv] =
        reference::attention_backward(read(sequence(back.dout, row)), x, y, k.q.columns());
    expect(sequence(back.dq, row), dq, 1);
    expect(sequence(back.dk, row), dk, 1);
    expect(sequence(back.dv, row), dv, 1);
  };
  for (const auto& [queries, keys, heads, kv_heads, d] :
       std::initializer_list<std::array<Index, 5>>{{1, 1, 1, 1, 2},
                                                   {9, 4, 6, 2, 6},
                                                   {133, 141, 2, 1, 8},
                                                   {35, 35, 1, 1, 140},
                                                   {70, 150, 4, 2, 40},
                                                   {130, 67, 2, 2, 128}}) {
    const Tensor visible = upload(ranges_of(queries, keys), Dtype::int64);
    const Tensor causal = upload(causal_ranges_of(queries, keys), Dtype::int64);
    const Tensor bias = upload(coins({queries, keys}, -0.3, -HUGE_VAL, 0), working);
    const Tensor dropout = upload(coins({2, heads, queries, keys}, -0.6, 0, 1.25), master);
    for (const AttentionMask& mask :
         {AttentionMask{}, {visible}, {causal}, {visible, bias, dropout}}) {
      SCOPED_TRACE(
          fmt::format("{} queries, ranges {}, bias {}", queries, !!mask.visible, !!mask.bias));
      const Shape q{2, queries, heads, d};
      const Shape k{2, keys, kv_heads, d};
      const Attention forward{random(q, working, 3),
                              random(k),
                              random(k),
                              empty(q),
                              empty_master({2, heads, queries}),
                              mask};
      const AttentionGradient back{forward, random(q), empty(q), empty(k), empty(k)};
      run(forward);
      run(back);
      for (const Index row : {0, 1}) check(back, row);
    }
  }
}

// The first query sees no key of the first set, and the second none at all.
TEST_P(EveryDevice, MergedAttentionIsAttentionOverAllTheKeys) {
  const Tensor q = random({1, 3, 2, 10}, master, 3);
  const Tensor k = random({1, 7, 1, 10}, master);
  const Tensor v = random({1, 7, 1, 10}, master);
  const auto attend = [&](Range keys, const std::vector<double>& ranges) {
    const auto part = [&](const Tensor& x) {
      return x.view(keys.begin * 10, {1, keys.size, 1, 10});
    };
    const Attention kernel{q,
                           part(k),
                           part(v),
                           empty_master(q.shape()),
                           empty_master({1, 2, 3}),
                           {upload({{1, 3, 2}, ranges}, Dtype::int64)}};
    run(kernel);
    return kernel;
  };
  const Attention all = attend({0, 7}, {5, 7, 0, 0, 1, 6});
  const Attention a = attend({0, 4}, {0, 0, 0, 0, 1, 4});
  const Attention b = attend({4, 3}, {1, 3, 0, 0, 0, 2});
  const MergeAttention both{a.out,         a.log_sum_exp,           b.out,
                            b.log_sum_exp, empty_master(q.shape()), empty_master({1, 2, 3})};
  run(both);
  expect(both.out, read(all.out));
  const M sums = read(both.log_sum_exp);
  const M right = read(all.log_sum_exp);
  EXPECT_EQ(sums.col(1), M::Constant(2, 1, -HUGE_VAL));
  for (const Index query : {0, 2}) {
    EXPECT_LT((sums.col(query) - right.col(query)).norm(), 64 * unit_roundoff(master));
  }
}

TEST_P(EveryDevice, ADropoutMaskIsPartOfOneGlobalDraw) {
  const Random numbers(5, "dropout", 3);
  const std::vector<Index> starts{0, 1001, Index{1} << 40};
  std::vector<Index> columns;
  for (Index i = 0; i < 300; ++i) columns.push_back(i < 150 ? i : 3 * i);
  const Tensor out = empty_master({3, 300});
  run(DropoutMask{upload(starts), upload(columns), out, numbers.key(), 0.25});
  M right(3, 300);
  for (Index i = 0; i < right.size(); ++i) {
    right(i) = numbers.uniform(starts[i / 300] + columns[i % 300]) < 0.25 ? 0 : 1 / 0.75;
  }
  expect(out, right);
}

}  // namespace
}  // namespace parity
