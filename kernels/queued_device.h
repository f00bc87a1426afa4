#pragma once

#include <array>

#include "core/scheduler.h"
#include "kernels/device.h"

namespace parity {

// Gives a rank two streams that run as late as they may, in the scheduler's seeded order. When an
// item's turn comes it is passed to `inner`, which all the ranks of a process share.
class QueuedDevice final : public DeviceDecorator {
 public:
  QueuedDevice(Device& inner, Scheduler& scheduler);

  void launch(Stream stream, const Site& site, const Kernel& kernel) override;
  void upload(Stream stream, HostTensor values, const Tensor& out) override;
  void download(Stream stream, const Tensor& tensor, Receiver receive) override;
  Event record(Stream stream) override;
  void wait(Stream stream, const Site& site, const Event& event) override;
  void synchronize(Stream stream) override;

  // For transports: queues host work, or a wait for a signal, on a stream.
  void enqueue(Stream stream, std::variant<Scheduler::Work, Scheduler::SignalPtr> item);

  // As Scheduler::favour().
  void favour(Stream stream) { scheduler_.favour(*queues_.at(static_cast<int>(stream))); }

 private:
  Scheduler& scheduler_;
  std::array<Scheduler::Queue*, kStreams> queues_;
};

}  // namespace parity
