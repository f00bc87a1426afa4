#include "kernels/queued_device.h"

namespace parity {
namespace {

struct QueuedEvent final : EventState {
  Scheduler::Signal reached;
  Event inner;
};

}  // namespace

QueuedDevice::QueuedDevice(Device& inner, Scheduler& scheduler)
    : DeviceDecorator(inner),
      scheduler_(scheduler),
      queues_{&scheduler.make_queue(), &scheduler.make_queue()} {}

void QueuedDevice::enqueue(Stream stream,
                           std::variant<Scheduler::Work, Scheduler::SignalPtr> item) {
  scheduler_.enqueue(*queues_.at(static_cast<int>(stream)), std::move(item));
}

void QueuedDevice::launch(Stream stream, const Site& site, const Kernel& kernel) {
  enqueue(stream, [this, stream, site, kernel] { inner().launch(stream, site, kernel); });
}

void QueuedDevice::upload(Stream stream, HostTensor values, const Tensor& out) {
  enqueue(stream, [this, stream, values = std::move(values), out]() mutable {
    inner().upload(stream, std::move(values), out);
  });
}

void QueuedDevice::download(Stream stream, const Tensor& tensor, Receiver receive) {
  enqueue(stream, [this, stream, tensor, receive = std::move(receive)]() mutable {
    inner().download(stream, tensor, std::move(receive));
  });
}

Event QueuedDevice::record(Stream stream) {
  auto event = std::make_shared<QueuedEvent>();
  enqueue(stream, [this, stream, event] {
    event->inner = inner().record(stream);
    scheduler_.fire(event->reached);
  });
  return event;
}

void QueuedDevice::wait(Stream stream, const Site& site, const Event& event) {
  const auto queued = std::static_pointer_cast<QueuedEvent>(event);
  enqueue(stream, Scheduler::SignalPtr(queued, &queued->reached));
  enqueue(stream, [this, stream, site, queued] { inner().wait(stream, site, queued->inner); });
}

void QueuedDevice::synchronize(Stream stream) {
  const auto event = std::static_pointer_cast<QueuedEvent>(record(stream));
  scheduler_.block_until(event->reached);
  inner().synchronize(stream);
}

}  // namespace parity
