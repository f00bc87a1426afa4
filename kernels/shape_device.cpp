#include "kernels/shape_device.h"

#include <algorithm>

namespace parity {
namespace {

class CountedBuffer final : public Buffer {
 public:
  CountedBuffer(Index size, Index& total) : size_(size), total_(total) { total_ += size_; }
  CountedBuffer(const CountedBuffer&) = delete;
  CountedBuffer& operator=(const CountedBuffer&) = delete;
  ~CountedBuffer() override { total_ -= size_; }

  std::byte* address(Stream /*stream*/) override { return nullptr; }

 private:
  Index size_;
  Index& total_;
};

struct TimedEvent final : EventState {
  double time = 0;
};

struct Flops {
  static double twice(Index a, Index b) {
    return 2 * static_cast<double>(a) * static_cast<double>(b);
  }

  double operator()(const kernel::Matmul& k) const { return twice(k.m() * k.n(), k.k()); }
  // Two products, with masked keys counted too.
  double operator()(const kernel::Attention& k) const {
    return 2 * twice(k.q.elements(), k.k.shape()[1]);
  }
  double operator()(const kernel::AttentionGradient& k) const { return 2 * (*this)(k.forward); }
  template <class K>
  double operator()(const kernel::Exact<K>& k) const {
    return (*this)(k.of);
  }
  double operator()(const auto& /*k*/) const { return 0; }
};

}  // namespace

Tensor ShapeDevice::allocate(Dtype dtype, const Shape& shape) {
  auto buffer = std::make_shared<CountedBuffer>(shape.elements() * size_of(dtype), bytes_);
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  return {std::move(buffer), dtype, shape};
}

void ShapeDevice::launch(Stream stream, const Site& site, const Kernel& kernel) {
  validate(site, kernel);
  const double flops = std::visit(Flops{}, kernel);
  flops_ += flops;
  idle_until(stream, clock(stream) + flops);
}

Event ShapeDevice::record(Stream stream) {
  auto event = std::make_shared<TimedEvent>();
  event->time = clock(stream);
  return event;
}

void ShapeDevice::wait(Stream stream, const Site& /*site*/, const Event& event) {
  idle_until(stream, static_cast<const TimedEvent&>(*event).time);
}

// The rank gives neither stream new work before this one is done.
void ShapeDevice::synchronize(Stream stream) {
  for (const Stream each : {Stream::compute, Stream::communication})
    idle_until(each, clock(stream));
}

void ShapeDevice::idle_until(Stream stream, double time) {
  set_clock(stream, std::max(clock(stream), time));
}

}  // namespace parity
