// The engine on the CUDA device, as far as only the stand-ins can show it.
#include "harness/ranks/backends.h"
#include "kernels/cuda/cuda_device.h"
#include "parallel/training_loop.h"
#include "scenarios/seed_folder.h"
#include "tests/stand_ins/machine.h"
#include "tests/support.h"

namespace parity {
namespace {

using stand_in::machine;

class Alone final : public Communicator {
 public:
  int rank() const override { return 0; }
  void join(const GroupPtr& /*group*/) override {}
  void issue(std::span<const Request> /*requests*/) override { FAIL(); }
};

// Stand-in work runs only when the host waits for it.
class WaitCounter final : public DeviceDecorator {
 public:
  using DeviceDecorator::DeviceDecorator;

  void synchronize(Stream stream) override {
    items_run_early += machine().items_run() - items_run_;
    inner().synchronize(stream);
    items_run_ = machine().items_run();
    waits += stream == Stream::compute ? 1 : 0;
  }

  Index items_run_early = 0;
  int waits = 0;

 private:
  Index items_run_ = machine().items_run();
};

TEST(CudaEngine, WaitsForTheDeviceOnlyAtTheEndOfAStep) {
  const Scenario scenario = small_scenario({{"training.steps=3"}, {"microbatches=2"}});
  const SeedData seed = make_seed(scenario.workload, std::nullopt);
  const auto card = open_cuda_device(0);
  WaitCounter device(*card);
  Alone alone;
  Observer nobody;
  train_rank({scenario.workload, seed, scenario.cases.at(0).layout}, device, alone, nobody);
  EXPECT_EQ(device.waits, 1 + 3);  // the first is after loading the weights
  EXPECT_EQ(device.items_run_early, 0);
}

TEST(CudaEngine, RepeatsItsBitsAndDoesNotHaveThoseOfTheCpu) {
  const auto digest = [](const char* layout) {
    const CaseResult result = run_small(layout, {}, {"training.steps=2"});
    EXPECT_TRUE(passes(result));
    return result.digest;
  };
  const auto first = digest("tp=2,device=cuda");
  EXPECT_EQ(digest("tp=2,device=cuda"), first);
  EXPECT_NE(digest("tp=2"), first);
}

TEST(CudaEngine, SumsAndUpdatesThirtyWeightsInThreeLaunches) {
  const auto device = open_cuda_device(0);
  const auto filled = [&](Dtype dtype, const Shape& shape) {
    Tensor x = device->allocate(dtype, shape);
    device->launch(Stream::compute, {"test", "fill"}, kernel::Fill{x, 1});
    return x;
  };
  const Tensor norm = filled(Dtype::fp64, {});
  const Tensor all = filled(Dtype::fp32, {30 * 4, 10});
  const auto row = [&](Index i) { return all.view(10 * i, {10}); };
  device->synchronize(Stream::compute);

  const auto& queued = device->native(Stream::compute)->items;
  for (Index i = 0; i < 30; ++i)
    device->launch(Stream::compute, {"test", "norm"}, kernel::Total{row(i), norm, true});
  for (Index i = 0; i < 30; ++i) {
    device->launch(Stream::compute, {"test", "adamw"},
                   kernel::AdamW{row(i), norm, row(30 + i), row(60 + i), row(90 + i)});
  }
  device->record(Stream::communication);
  EXPECT_EQ(queued.size(), 3 + 1);  // the pool marks where it may reuse the partial sums
}

TEST(CudaAttention, UsesTensorCoresInBf16InBothDirections) {
  const auto device = open_cuda_device(0);
  const auto uses_them = [&](const Kernel& kernel) {
    const Index before = machine().tensor_core_products;
    device->launch(Stream::compute, {"test", "attention"}, kernel);
    device->synchronize(Stream::compute);
    return machine().tensor_core_products > before;
  };
  for (const Dtype dtype : {Dtype::bf16, Dtype::fp32}) {
    for (const Index d : {8, 64, 128}) {
      const auto x = [&] { return device->allocate(dtype, {1, 16, 1, d}); };
      const kernel::Attention forward{x(), x(), x(), x(),
                                      device->allocate(Dtype::fp32, {1, 1, 16})};
      EXPECT_EQ(uses_them(forward), dtype == Dtype::bf16);
      EXPECT_EQ(uses_them(kernel::AttentionGradient{forward, x(), x(), x(), x()}),
                dtype == Dtype::bf16);
    }
  }
}

TEST(CudaStreams, GiveAWrongAnswerWithoutTheirEventWait) {
  const auto copied = [](bool waits) {
    const auto card = open_cuda_device(0);
    Device& device = *card;
    const Site site{"test", "wait"};
    const Tensor x = device.allocate(Dtype::fp64, {16});
    Array seen;
    for (Index i = 0; i < 16; ++i) {
      device.launch(Stream::communication, {"test", "fill"}, kernel::Fill{x.view(i, {1}), 1});
      if (waits) device.wait(Stream::compute, site, device.record(Stream::communication));
      device.download(Stream::compute, x.view(i, {1}), [&](const HostTensor& host) {
        seen.values.push_back(widen(host).values[0]);
      });
      device.synchronize(Stream::compute);
    }
    return seen.values;
  };
  EXPECT_THAT(copied(true), testing::Each(1));
  EXPECT_THAT(copied(false), testing::Contains(testing::IsNan()));
}

TEST(CudaMemory, IsReusedWithinAStreamWithoutWaiting) {
  const auto device = open_cuda_device(0);
  const auto address = [&](Stream stream) {
    const Tensor x = device->allocate(Dtype::fp32, {1000});
    device->launch(stream, {"test", "fill"}, kernel::Fill{x, 1});
    return x.data(stream);
  };
  const std::byte* first = address(Stream::compute);
  EXPECT_EQ(address(Stream::compute), first);
  EXPECT_NE(address(Stream::communication), first);
}

TEST(CudaMemory, ThatRunsOutIsAnErrorWithItsSize) {
  const auto device = open_cuda_device(0);
  EXPECT_THAT([&] { device->allocate(Dtype::fp64, {Index{1} << 40}).data(Stream::compute); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("out of memory")));
}

}  // namespace
}  // namespace parity
