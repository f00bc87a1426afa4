#include "reference/attention.h"
#include "reference/model.h"
#include "reference/optimizer.h"
#include "tests/support.h"

namespace parity::reference {
namespace {

using P = Native<double>;
using M = Matrix<P>;

// Central differences with this step are good to about 1e-9.
constexpr double kStep = 1e-5;
constexpr double kTolerance = 1e-7;

double derivative(double& x, const std::function<double()>& f) {
  const double original = x;
  x = original + kStep;
  const double above = f();
  x = original - kStep;
  const double below = f();
  x = original;
  return (above - below) / (2 * kStep);
}

M random(Index rows, Index columns, std::string_view name) {
  const Array array = random_array({rows, columns}, name);
  return as_matrix(array);
}

Weight<P> weight(const M& values) {
  return {{values.data(), values.rows(), values.cols()}, M::Zero(values.rows(), values.cols())};
}

// dx must be the gradient of ⟨dy, f()⟩ with respect to x.
void expect_gradient(M& x, const M& dx, const M& dy, const std::function<M()>& f) {
  ASSERT_GT(dx.norm(), 0.01);
  for (Index i = 0; i < x.size(); ++i) {
    EXPECT_NEAR(dx(i), derivative(x(i), [&] { return dy.cwiseProduct(f()).sum(); }), kTolerance);
  }
}

TEST(FiniteDifferences, Linear) {
  M x = random(3, 4, "x");
  M values = random(5, 4, "w");
  Weight<P> w = weight(values);
  const M dy = random(3, 5, "dy");
  expect_gradient(x, linear_backward(dy, x, w), dy, [&] { return linear(x, w); });
  expect_gradient(values, w.gradient, dy, [&] { return linear(x, w); });
}

TEST(FiniteDifferences, RmsNorm) {
  M x = random(3, 4, "x");
  M values = random(1, 4, "w");
  Weight<P> w = weight(values);
  const M dy = random(3, 4, "dy");
  expect_gradient(x, rms_norm_backward(dy, x, w, 0.01), dy, [&] { return rms_norm(x, w, 0.01); });
  expect_gradient(values, w.gradient, dy, [&] { return rms_norm(x, w, 0.01); });
}

TEST(FiniteDifferences, Rope) {
  M x = random(5, 8, "x");
  const M dy = random(5, 8, "dy");
  const Rope<P> rope(5, 4, 100);
  expect_gradient(x, rope.backward(dy), dy, [&] { return rope.forward(x); });
}

TEST(FiniteDifferences, GroupedQueryAttentionWithAMaskAndDropout) {
  Qkv<P> x{random(5, 8, "q"), random(7, 4, "k"), random(7, 4, "v")};
  const M dy = random(5, 8, "dy");
  const auto coins = [](const std::string& name) -> M {
    return (random(5, 7, name).array() > -0.5).cast<double>();
  };
  M mask = coins("mask");
  mask.row(2).setZero();
  std::vector<M> dropout;
  for (int head = 0; head < 4; ++head) dropout.emplace_back(coins(std::to_string(head)) / 0.75);
  const Qkv<P> dx = attention_backward(dy, x, attention(x, 2, mask, dropout), 2);
  for (const auto part : {&Qkv<P>::q, &Qkv<P>::k, &Qkv<P>::v}) {
    expect_gradient(x.*part, dx.*part, dy, [&] { return attention(x, 2, mask, dropout).output; });
  }
}

TEST(FiniteDifferences, Gelu) {
  M x = 3 * random(3, 4, "x");
  const M dy = random(3, 4, "dy");
  expect_gradient(x, Gelu<P>(x).backward(dy), dy, [&] { return Gelu<P>(x).forward(); });
}

TEST(FiniteDifferences, SoftCrossEntropy) {
  M logits = random(3, 5, "logits");
  const M teacher = random(3, 5, "teacher");
  const M dy = random(3, 1, "dy");
  expect_gradient(logits, soft_cross_entropy_backward<P>(dy, logits, teacher), dy,
                  [&] { return soft_cross_entropy<P>(logits, teacher); });
}

TEST(FiniteDifferences, SwiGlu) {
  GateUp<P> x{random(3, 4, "gate"), random(3, 4, "up")};
  const M dy = random(3, 4, "dy");
  const GateUp<P> dx = SwiGlu<P>(x).backward(dy);
  expect_gradient(x.gate, dx.gate, dy, [&] { return SwiGlu<P>(x).forward(); });
  expect_gradient(x.up, dx.up, dy, [&] { return SwiGlu<P>(x).forward(); });
}

TEST(FiniteDifferences, CrossEntropyWithAnIgnoredLabel) {
  M logits = random(3, 5, "logits");
  const std::vector<Index> labels{4, kIgnoredLabel, 0};
  const M dy = random(3, 1, "dy");
  expect_gradient(logits, cross_entropy_backward<P>(dy, logits, labels), dy,
                  [&] { return cross_entropy<P>(logits, labels); });
}

// A scenario of data/pytorch, and how many of its weights are trained.
class WholeModel : public testing::TestWithParam<std::pair<std::string, int>> {};

TEST_P(WholeModel, HasTheSlopeOfFiniteDifferencesAlongADirectionInEachWeight) {
  const Workload workload =
      read_scenario(test_data("pytorch/" + GetParam().first + ".toml")).workload;
  const Batch batch = draw_batches(workload)->train(1, {0, workload.data.global_batch});
  NamedArrays weights = initial_state(draw_weights(workload)).weights;
  NamedArrays routes;  // a choice has no slope, so all keep those of the first evaluation
  const auto evaluate = [&] {
    ThreadPool pool(1);
    return gradients(workload, weights, batch, 1, {.routes = &routes}, pool);
  };
  const Evaluation exact = evaluate();
  for (const auto& [router, own] : exact.routes) routes[router] = own.chosen;
  const auto loss = [&] {
    const Evaluation moved = evaluate();
    return moved.loss_sum / static_cast<double>(moved.loss_terms) + moved.balancing_loss;
  };
  ASSERT_EQ(exact.gradients.size(), GetParam().second);
  for (const auto& [name, gradient] : exact.gradients) {
    EXPECT_GT(as_matrix(gradient).norm(), 1000 * kTolerance) << name;
    const Array start = weights.at(name);
    const Array direction = random_array(start.shape, name);
    double distance = 0;
    const double slope = derivative(distance, [&, &weight = weights.at(name)] {
      as_matrix(weight) = as_matrix(start) + distance * as_matrix(direction);
      return loss();
    });
    weights.at(name) = start;
    EXPECT_NEAR(as_matrix(gradient).cwiseProduct(as_matrix(direction)).sum(), slope, kTolerance)
        << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Reference, WholeModel,
                         testing::Values(std::pair{"features", 17}, std::pair{"llava", 24},
                                         std::pair{"eagle", 11}, std::pair{"mixtral", 21},
                                         std::pair{"qwen2_moe", 31}, std::pair{"dots1", 31}),
                         [](const auto& test) { return test.param.first; });

}  // namespace
}  // namespace parity::reference
