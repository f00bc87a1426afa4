#pragma once

#include "core/thread_pool.h"
#include "kernels/device.h"

namespace parity {

// Runs each call at once. A rank uses it through a QueuedDevice, which makes it asynchronous.
// Fresh memory holds NaNs, so that reading too early can never give the right answer.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(ThreadPool& pool) : pool_(pool) {}

  Tensor allocate(Dtype dtype, const Shape& shape) override;
  void launch(Stream stream, const Site& site, const Kernel& kernel) override;
  void upload(Stream stream, HostTensor values, const Tensor& out) override;
  void download(Stream stream, const Tensor& tensor, Receiver receive) override;
  Event record(Stream /*stream*/) override { return nullptr; }
  void wait(Stream /*stream*/, const Site& /*site*/, const Event& /*event*/) override {}
  void synchronize(Stream /*stream*/) override {}

 private:
  ThreadPool& pool_;
};

}  // namespace parity
