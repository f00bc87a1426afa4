#include "reference/model.h"
#include "reference/operations.h"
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

Weight<P> weight(Index rows, Index columns) {
  return {random(rows, columns, "w"), M::Zero(rows, columns)};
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
  Weight<P> w = weight(5, 4);
  const M dy = random(3, 5, "dy");
  expect_gradient(x, linear_backward(dy, x, w), dy, [&] { return linear(x, w); });
  expect_gradient(w.value, w.gradient, dy, [&] { return linear(x, w); });
}

TEST(FiniteDifferences, RmsNorm) {
  M x = random(3, 4, "x");
  Weight<P> w = weight(1, 4);
  const M dy = random(3, 4, "dy");
  expect_gradient(x, rms_norm_backward(dy, x, w, 0.01), dy, [&] { return rms_norm(x, w, 0.01); });
  expect_gradient(w.value, w.gradient, dy, [&] { return rms_norm(x, w, 0.01); });
}

TEST(FiniteDifferences, Rope) {
  M x = random(5, 8, "x");
  const M dy = random(5, 8, "dy");
  const Rope<P> rope(5, 4, 100);
  expect_gradient(x, rope.backward(dy), dy, [&] { return rope.forward(x); });
}

TEST(FiniteDifferences, GroupedQueryAttention) {
  Qkv<P> x{random(5, 8, "q"), random(5, 4, "k"), random(5, 4, "v")};
  const M dy = random(5, 8, "dy");
  const Qkv<P> dx = attention_backward(dy, x, attention(x, 2), 2);
  for (const auto part : {&Qkv<P>::q, &Qkv<P>::k, &Qkv<P>::v}) {
    expect_gradient(x.*part, dx.*part, dy, [&] { return attention(x, 2).output; });
  }
}

TEST(FiniteDifferences, SwiGlu) {
  GateUp<P> x{random(3, 4, "gate"), random(3, 4, "up")};
  const M dy = random(3, 4, "dy");
  const GateUp<P> dx = swiglu_backward(dy, x);
  expect_gradient(x.gate, dx.gate, dy, [&] { return swiglu(x); });
  expect_gradient(x.up, dx.up, dy, [&] { return swiglu(x); });
}

TEST(FiniteDifferences, CrossEntropyWithAnIgnoredLabel) {
  M logits = random(3, 5, "logits");
  const std::vector<Index> labels{4, kIgnoredLabel, 0};
  const M dy = random(3, 1, "dy");
  expect_gradient(logits, cross_entropy_backward<P>(dy, logits, labels), dy,
                  [&] { return cross_entropy<P>(logits, labels); });
}

TEST(FiniteDifferences, EveryWeightOfEveryBlock) {
  const Workload workload{.model = {7, 4, 5, 2, 4, 2, 2}, .data = {2, 6}};
  const Batch batch = draw_batches(workload)->train(1, {0, 2});
  NamedArrays weights = initial_state(draw_weights(workload)).weights;
  const auto loss = [&] {
    return forward(workload.model, weights, batch, Dtype::fp64, Keep::totals).loss_sum /
           static_cast<double>(batch.label_count());
  };
  const Evaluation exact = gradients(workload.model, weights, batch, Dtype::fp64, Keep::totals);
  ASSERT_EQ(exact.gradients.size(), 21);
  for (const auto& [name, gradient] : exact.gradients) {
    EXPECT_GT(as_matrix(gradient).norm(), 1000 * kTolerance) << name;
    for (std::size_t i = 0; i < gradient.values.size(); ++i) {
      EXPECT_NEAR(gradient.values[i], derivative(weights.at(name).values[i], loss), kTolerance)
          << name;
    }
  }
}

}  // namespace
}  // namespace parity::reference
