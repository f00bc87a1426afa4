#pragma once

#include <array>

#include "kernels/device.h"

namespace parity {

// Holds no values and runs nothing. It checks each kernel's shapes, counts the memory that is held,
// and keeps a clock for each stream, which products and attention advance by their FLOPs.
// Its tensors must not outlive it.
class ShapeDevice final : public Device {
 public:
  Tensor allocate(Dtype dtype, const Shape& shape) override;
  void launch(Stream stream, const Site& site, const Kernel& kernel) override;
  void upload(Stream /*stream*/, HostTensor /*values*/, const Tensor& /*out*/) override {}
  void feed(Stream /*stream*/, const Site& /*site*/, const Maker& /*make*/,
            const Tensor& /*out*/) override {}
  void download(Stream /*stream*/, const Tensor& /*tensor*/, Receiver /*receive*/) override {}
  Event record(Stream stream) override;
  void wait(Stream stream, const Site& site, const Event& event) override;
  void synchronize(Stream stream) override;

  Index peak_bytes() const { return peak_bytes_; }
  double flops() const { return flops_; }

  double clock(Stream stream) const { return clocks_.at(static_cast<int>(stream)); }
  void idle_until(Stream stream, double time);

 private:
  Index bytes_ = 0;
  Index peak_bytes_ = 0;
  double flops_ = 0;
  std::array<double, kStreams> clocks_{};
};

}  // namespace parity
