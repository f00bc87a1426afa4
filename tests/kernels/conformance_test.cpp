// Every kernel of every device against the reference's fp64 operations, at sizes that are empty,
// smaller than a vector, and just past a tile.
#include <cmath>

#include <fmt/core.h>

#include "tests/kernels/every_device.h"

namespace parity {
namespace {

using namespace kernel;

TEST_P(EveryDevice, Elementwise) {
  for (const Index n : {0, 1, 13, 70'001}) {
    const Tensor a = random({n}, working, 8);
    const Tensor b = random({n});
    const Tensor out = empty({n});
    const reference::GateUp<P> x{read(a), read(b)};
    run(Fill{out, 0.75});
    expect(out, M::Constant(1, n, 0.75));
    run(Add{out, a, out});
    expect(out, x.gate.array() + 0.75);
    run(Maximum{a, b, out});
    expect(out, x.gate.cwiseMax(x.up));
    run(Scale{a, out, 1.01});
    expect(out, x.gate * 1.01);
    run(Divide{a, scalar(7), out});
    expect(out, x.gate / 7);
    run(SwiGlu{a, b, out});
    expect(out, reference::SwiGlu<P>(x).forward());

    const SwiGluGradient back{random({n}), a, b, empty({n}), empty({n})};
    run(back);
    const auto [dgate, dup] = reference::SwiGlu<P>(x).backward(read(back.dout));
    expect(back.dgate, dgate);
    expect(back.dup, dup);

    run(Gelu{a, out});
    expect(out, reference::Gelu<P>(x.gate).forward(), 8);  // its 1 + tanh cancels, at the size of x
    run(GeluGradient{b, a, out});
    expect(out, reference::Gelu<P>(x.gate).backward(x.up), 8);
  }
}

TEST_P(EveryDevice, CopyRoundsOnceToEachDtypeAndKeepsToItsView) {
  const Tensor x = random({37});
  for (const Dtype dtype : {Dtype::fp64, Dtype::fp32, Dtype::bf16, Dtype::fp16}) {
    const Tensor out = upload(Array::zeros({40}), dtype);
    run(Copy{x, out.view(1, {37})});
    M right = M::Zero(1, 40);
    right.middleCols(1, 37) = read(x).unaryExpr([&](double v) { return round_to(dtype, v); });
    EXPECT_EQ(read(out), right);
  }
}

TEST_P(EveryDevice, CopyRangeLeavesTheRestAlone) {
  for (const auto& [count, width] : {std::pair<Index, Index>{0, 3}, {2, 0}, {1, 1}, {3, 7001}}) {
    const Tensor x = random({2, 5, width, 2});
    const Tensor out = random({2, 4, width, 2});
    const auto by_row = [&](const Tensor& t) { return read(t.reshaped({2, t.elements() / 2})); };
    M right = by_row(out);
    right.middleCols(2 * width, count * 2 * width) =
        by_row(x).middleCols(4 * width, count * 2 * width);
    run(CopyRange{x, out, {2, count}, 1});
    EXPECT_EQ(by_row(out), right);
  }
}

TEST_P(EveryDevice, Total) {
  for (const Index n : {0, 5, 140'001}) {
    const Tensor x = random({n});
    const Tensor total = scalar(2);
    run(Total{x, total, false});
    run(Total{x, total, true});
    const double right = 2 + read(x).sum() + read(x).squaredNorm();
    EXPECT_NEAR(read(total)(0), right, 1e-13 * right);
  }
}

TEST_P(EveryDevice, NaNIsNeverLost) {
  Array values = random_array({1, 20}, "x");
  values.values[17] = kNaN;
  const Tensor x = upload(values, working);
  const Tensor other = random({1, 20});
  const Tensor out = empty({1, 20});
  const Tensor stat = empty_master({1});
  const Tensor zero = upload(Array::zeros({1}), master);
  for (const Kernel& kernel : std::initializer_list<Kernel>{
           Maximum{x, other, out}, Maximum{other, x, out}, SwiGlu{x, other, out}, RowMax{x, stat},
           SoftmaxSums{x, upload({0}), zero, stat, empty_master({1})}, Copy{x, out},
           Gelu{x, out}}) {
    const Tensor result = outputs_of(kernel).front();
    run(Fill{result, 0});
    run(kernel);
    EXPECT_TRUE(read(result).hasNaN()) << "kernel " << kernel.index();
  }
}

TEST_P(EveryDevice, Matmul) {
  for (const auto& [m, n, k] : std::initializer_list<std::array<Index, 3>>{{1, 1, 1},
                                                                           {7, 5, 3},
                                                                           {0, 4, 4},
                                                                           {4, 0, 4},
                                                                           {3, 4, 0},
                                                                           {135, 17, 9},
                                                                           {5, 261, 270},
                                                                           {64, 72, 32},
                                                                           {8, 16, 1024}}) {
    for (int variant = 0; variant < 16; ++variant) {
      SCOPED_TRACE(fmt::format("{} x {} x {}, variant {}", m, n, k, variant));
      const auto bit = [&](int i) { return (variant >> i & 1) != 0; };
      const Matmul product{random(bit(0) ? Shape{k, m} : Shape{m, k}),
                           random(bit(1) ? Shape{n, k} : Shape{k, n}),
                           random({m, n}, bit(2) ? master : working),
                           bit(0),
                           bit(1),
                           bit(3)};
      const M a = bit(0) ? M(read(product.a).transpose()) : read(product.a);
      const M b = bit(1) ? M(read(product.b).transpose()) : read(product.b);
      const M before = read(product.out) * (product.accumulate ? 1 : 0);
      if (!product.accumulate) run(Fill{product.out, kNaN});
      run(product);
      expect(product.out, before + a * b, 1);
    }
  }
}

TEST_P(EveryDevice, EmbeddingOfARangeOfTheVocabulary) {
  constexpr Index kFirst = 3;
  constexpr Index kPad = 5;
  std::vector<Index> ids(300);
  for (Index t = 0; t < std::ssize(ids); ++t) ids[t] = t * t % 11;
  for (const Index width : {3, 530}) {
    const Tensor table = random({4, width});
    const Tensor out = empty({300, width});
    M values = M::Zero(11, width);
    values.middleRows(kFirst, 4) = read(table);
    reference::Weight<P> whole{{values.data(), 11, width}, M::Zero(11, width)};
    run(Embedding{table, upload(ids), out, kFirst});
    expect(out, reference::embed(ids, whole));

    const Tensor dout = random({300, width});
    const Tensor dtable = random({4, width}, master);
    whole.gradient.middleRows(kFirst, 4) = read(dtable);
    run(EmbeddingGradient{dout, upload(ids), dtable, kFirst, kPad});
    reference::embed_backward(read(dout), ids, kPad, whole);
    expect(dtable, whole.gradient.middleRows(kFirst, 4));
  }
}

TEST_P(EveryDevice, RmsNorm) {
  for (const Shape& shape : {Shape{1, 3}, Shape{131, 37}, Shape{3, 530}, Shape{2, 2100}}) {
    const Tensor x = random(shape);
    const Tensor weight = random({shape[1]});
    const Tensor dweight = random({shape[1]}, master);
    const Tensor inverse_rms = empty_master({shape[0]});
    const Tensor out = empty(shape);
    const M values = read(weight);
    reference::Weight<P> w{{values.data(), 1, values.cols()}, read(dweight)};
    run(RmsNorm{x, weight, out, inverse_rms, 0.01});
    expect(out, reference::rms_norm(read(x), w, 0.01));

    const Tensor dout = random(shape);
    run(RmsNormInputGradient{dout, x, weight, inverse_rms, out});
    run(RmsNormWeightGradient{dout, x, inverse_rms, dweight});
    expect(out, reference::rms_norm_backward(read(dout), read(x), w, 0.01));
    expect(dweight, w.gradient);
  }
}

TEST_P(EveryDevice, RopeAndItsInverse) {
  for (const Index d : {2, 22}) {
    Array cos = Array::zeros({5, d / 2});
    Array sin = cos;
    for (Index at = 0; at < 5 * d / 2; ++at) {
      const Shape place = position_of(at, cos.shape);
      const double angle =
          static_cast<double>(place[0]) *
          std::pow(100, -2 * static_cast<double>(place[1]) / static_cast<double>(d));
      cos.values[at] = std::cos(angle);
      sin.values[at] = std::sin(angle);
    }
    const reference::Rope<P> rope(5, d, 100);
    for (const bool inverse : {false, true}) {
      const Tensor x = random({2, 5, 3, d});
      const Tensor out = empty(x.shape());
      run(Rope{x, upload(cos, master), upload(sin, master), out, inverse});
      const auto second = [&](const Tensor& t) { return t.view(15 * d, {5, 3 * d}); };
      expect(second(out), inverse ? rope.backward(read(second(x))) : rope.forward(read(second(x))));
    }
  }
}

TEST_P(EveryDevice, CrossEntropyOfASplitVocabulary) {
  for (const Index width : {2, 1031}) {
    const std::vector<Index> ids{0, kIgnoredLabel, 2 * width - 1, width};
    const Tensor labels = upload(ids);
    const std::array logits{random({4, width}, working, 4), random({4, width}, working, 4)};
    const auto per_token = [&] { return empty_master({4}); };
    const std::array max{per_token(), per_token()};
    const std::array sum{per_token(), per_token()};
    const std::array own{per_token(), per_token()};
    for (const int i : {0, 1}) run(RowMax{logits[i], max[i]});
    run(Maximum{max[0], max[1], max[0]});
    for (const int i : {0, 1})
      run(SoftmaxSums{logits[i], labels, max[0], sum[i], own[i], i * width});
    run(Add{sum[0], sum[1], sum[0]});
    run(Add{own[0], own[1], own[0]});
    const Tensor losses = per_token();
    run(TokenLosses{labels, sum[0], own[0], losses});
    M whole(4, 2 * width);
    whole << read(logits[0]), read(logits[1]);
    expect(losses, reference::cross_entropy<P>(whole, ids));

    const Tensor dlosses = random({4}, master);
    const M right = reference::cross_entropy_backward<P>(read(dlosses).transpose(), whole, ids);
    for (const int i : {0, 1}) {
      const Tensor dlogits = empty({4, width});
      run(CrossEntropyGradient{dlosses, logits[i], labels, max[0], sum[0], dlogits, i * width});
      expect(dlogits, right.middleCols(i * width, width), 1);
    }
  }
}

TEST_P(EveryDevice, SoftCrossEntropyOfASplitVocabulary) {
  for (const auto& [first, second] : {std::pair<Index, Index>{3, 0}, {1031, 5}}) {
    const std::array logits{random({4, 3, first}, working, 4), random({4, 3, second}, working, 4)};
    M whole(12, first + second);
    whole.leftCols(first) = read(logits[0]);
    whole.rightCols(second) = read(logits[1]);
    const M largest = whole.rowwise().maxCoeff();
    const M sums = (whole - largest.replicate(1, whole.cols())).array().exp().rowwise().sum();
    const auto by_slot = [&](const M& x) {
      return upload({{4, 3}, {x.data(), x.data() + 12}}, master);
    };
    const Tensor max = by_slot(largest);
    const Tensor sum_exp = by_slot(sums);
    const Tensor weights = random({4, 3}, master);
    const Tensor dlosses = random({4}, master);

    const auto slot = [&](Index i) { return Eigen::seqN(i, 4, 3); };
    M losses = M::Zero(4, 1);
    M dlogits = M::Zero(12, whole.cols());
    for (const Index i : {1, 2}) {
      const M weight = read(weights).col(i);
      const M student = whole(slot(i), Eigen::all);
      const M teacher = whole(slot(0), Eigen::all);
      losses += weight.cwiseProduct(reference::soft_cross_entropy<P>(student, teacher));
      dlogits(slot(i), Eigen::all) = reference::soft_cross_entropy_backward<P>(
          weight.cwiseProduct(read(dlosses).transpose()), student, teacher);
    }
    const std::array terms{empty_master({4}), empty_master({4})};
    for (const int i : {0, 1}) {
      const Tensor gradient = empty(logits[i].shape());
      run(SoftCrossEntropy{logits[i], max, sum_exp, weights, terms[i]});
      run(SoftCrossEntropyGradient{dlosses, logits[i], max, sum_exp, weights, gradient});
      expect(gradient, dlogits.middleCols(i * first, gradient.columns()), 1);
    }
    run(Add{terms[0], terms[1], terms[0]});
    expect(terms[0], losses);
  }
}

TEST_P(EveryDevice, AdamWClipsOnlyAboveItsThreshold) {
  for (const double norm : {0.5, 4.0}) {
    const Tensor squares = upload({{301}, std::vector(301, 0.25)}, master);
    const AdamW k{random({301}, master),
                  scalar(norm * norm),
                  random({301}, master),
                  random({301}, master),
                  squares,
                  3,
                  0.01,
                  0.8,
                  0.9,
                  1e-3,
                  0.2,
                  1};
    const M g = read(k.gradient) * std::min(1.0, 1 / (norm + 1e-6));
    const M m = 0.8 * read(k.exp_avg) + 0.2 * g;
    const M v = 0.9 * 0.25 + 0.1 * g.array().square();
    const M w = (1 - 0.01 * 0.2) * read(k.weight).array() -
                0.01 * m.array() / (1 - 0.512) / ((v / (1 - 0.729)).array().sqrt() + 1e-3);
    run(k);
    expect(k.exp_avg, m);
    expect(k.exp_avg_sq, v);
    expect(k.weight, w);
  }
}

// A device may fuse calls that come in a row. Here some are empty, and some depend on earlier ones.
TEST_P(EveryDevice, SumsAndUpdatesInARowGiveTheBitsOfEachAlone) {
  const auto results = [&](bool waits) {
    const auto issue = [&](const Kernel& kernel) {
      run(kernel);
      if (waits) read(outputs_of(kernel).front());
    };
    const Tensor total = scalar(0);
    const Tensor other = scalar(1);
    std::vector<AdamW> updates;
    for (Index i = 0; i < 35; ++i) {
      const Index n = i == 7 ? 9'001 : 37 * (i % 9);
      const auto values = [&](const char* name) {
        return upload(random_array({n}, name + std::to_string(i)), master);
      };
      updates.push_back({values("g"), total, values("w"), values("m"),
                         upload({{n}, std::vector(n, 0.25)}, master), 3, 0.01, 0.8, 0.9, 1e-3,
                         0.1 * static_cast<double>(i % 2), 1});
    }
    updates.push_back(updates.back());
    updates.push_back(updates.at(34));
    updates.back().gradient = updates.at(16).weight;
    updates.push_back(updates.at(16));
    for (const AdamW& k : updates) issue(Total{k.gradient, total, true});
    issue(Total{total, total, false});
    issue(Total{total, other, true});
    for (const AdamW& k : updates) issue(k);
    std::vector<M> all{read(total), read(other)};
    for (const AdamW& k : updates) all.insert(all.end(), {read(k.weight), read(k.exp_avg)});
    return all;
  };
  EXPECT_TRUE(results(false) == results(true));
}

TEST_P(EveryDevice, AnEventCarriesAResultFromOneStreamToTheOther) {
  const Site site{"test", "kernel"};
  const Tensor x = random({1000});
  const M before = read(x);
  for (int round = 0; round < 4; ++round) {
    const Tensor doubled = empty({1000});
    run(Add{x, x, doubled});
    device->wait(Stream::communication, site, device->record(Stream::compute));
    device->launch(Stream::communication, site, Add{doubled, doubled, x});
    device->wait(Stream::compute, site, device->record(Stream::communication));
  }
  EXPECT_EQ(read(x), 256 * before);
}

// Each tensor is dropped while work on it is still queued, and the next is of the same size.
TEST_P(EveryDevice, MemoryIsNotReusedWhileAStreamStillNeedsIt) {
  const Site site{"test", "kernel"};
  constexpr Index kRounds = 24;
  const Tensor copies = upload(Array::zeros({kRounds, 200}), working);
  device->synchronize(Stream::compute);
  for (Index round = 0; round < kRounds; ++round) {
    const auto stream = [&](int bit) { return static_cast<Stream>(round >> bit & 1); };
    const Tensor x = empty({2, 100});
    const std::vector values(100, static_cast<double>(round));
    for (const int half : {0, 1}) {
      const Tensor part = x.view(half * 100, {100});
      device->upload(stream(half), narrow({{100}, values}, working), part);
      if (stream(2) != stream(half)) device->wait(stream(2), site, device->record(stream(half)));
    }
    device->launch(stream(2), site, Copy{x, copies.view(round * 200, {200})});
  }
  device->synchronize(Stream::communication);
  const M right = Eigen::VectorXd::LinSpaced(kRounds, 0, kRounds - 1).replicate(1, 200);
  EXPECT_EQ(read(copies), right);
}

TEST_P(EveryDevice, ASecondStreamWaitsForTheEarlierOwnerOfItsMemory) {
  const Site site{"test", "kernel"};
  for (int round = 0; round < 16; ++round) {
    device->launch(Stream::communication, site, Fill{empty({200}), 1});
    const Tensor x = empty({200});
    device->launch(Stream::communication, site, Fill{x.view(0, {100}), 2});
    run(Fill{x.view(100, {100}), 2});
    device->synchronize(Stream::compute);
    device->synchronize(Stream::communication);
    ASSERT_EQ(read(x), M::Constant(1, 200, 2));
  }
}

TEST_P(EveryDevice, RefusesAKernelWhoseTensorsDoNotFit) {
  EXPECT_THROW(run(Add{random({3}), random({4}), empty({3})}), std::logic_error);
  EXPECT_THROW(run(Matmul{random({2, 3}), random({4, 2}), empty({2, 2})}), std::logic_error);
}

INSTANTIATE_TEST_SUITE_P(Conformance, EveryDevice, every_device_and_dtype(), name_of_test);

}  // namespace
}  // namespace parity
