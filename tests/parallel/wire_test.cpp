#include <future>

#include "harness/ranks/backends.h"
#include "parallel/comm/over_wire.h"
#include "parallel/ring.h"
#include "tests/support.h"

namespace parity {
namespace {

using namespace std::chrono_literals;

// A transfer and a product, each of which waits for the other to have begun.
class Rendezvous final : public Wire, public DeviceDecorator {
 public:
  using DeviceDecorator::DeviceDecorator;

  void exchange(std::span<const Message> /*sends*/,
                std::span<const Message> /*receives*/) override {
    transferring_.set_value();
    met = multiplying_.get_future().wait_for(20s) == std::future_status::ready;
  }

  void launch(Stream stream, const Site& site, const Kernel& kernel) override {
    if (std::holds_alternative<kernel::Matmul>(kernel) &&
        transferring_.get_future().wait_for(20s) == std::future_status::ready) {
      multiplying_.set_value();
    }
    inner().launch(stream, site, kernel);
  }

  bool met = false;

 private:
  std::promise<void> transferring_, multiplying_;
};

TEST(AWire, MovesItsBytesWhileAProductRuns) {
  ThreadPool pool(1);
  const auto cpu = open_device(DeviceKind::cpu, pool);
  Rendezvous both(*cpu);
  NoSideChannel channel;
  run_over_wire(0, both, both, channel, 0, [](Device& device, Communicator& communicator) {
    Rank rank({.tp = 2}, device, communicator);
    const Site site{"test", "overlap"};
    const Tensor x = rank.filled(site, Dtype::fp32, {2, 2}, 1);
    RingPass pass(rank, site, rank.tp(), {x});
    rank.launch(site, kernel::Matmul{x, x, rank.empty_like(x)});
    pass.arrived();
    rank.synchronize();
  });
  EXPECT_TRUE(both.met);
}

}  // namespace
}  // namespace parity
