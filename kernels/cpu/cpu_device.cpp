#include "kernels/cpu/cpu_device.h"

#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/support.h"

namespace parity {
namespace {

// Takes its memory at first use: a whole step is queued before any of it runs.
class CpuBuffer final : public Buffer {
 public:
  explicit CpuBuffer(Index size) : size_(size) {}

  std::byte* address(Stream /*stream*/) override {
    if (bytes_.empty()) bytes_.assign(size_ + cpu::kCacheLine, std::byte{0xFF});
    return cpu::at_cache_line(bytes_.data());
  }

 private:
  Index size_;
  std::vector<std::byte> bytes_;
};

}  // namespace

Tensor CpuDevice::allocate(Dtype dtype, const Shape& shape) {
  return {std::make_shared<CpuBuffer>(shape.elements() * size_of(dtype)), dtype, shape};
}

void CpuDevice::launch(Stream /*stream*/, const Site& site, const Kernel& kernel) {
  validate(site, kernel);
  std::visit([&](const auto& k) { cpu::run(k, pool_); }, kernel);
}

void CpuDevice::upload(Stream stream, HostTensor values, const Tensor& out) {
  validate_upload(values, out);
  std::ranges::copy(values.bytes, out.data(stream));
}

void CpuDevice::download(Stream stream, const Tensor& tensor, Receiver receive) {
  const std::byte* bytes = tensor.data(stream);
  receive({tensor.dtype(), tensor.shape(), {bytes, bytes + tensor.bytes()}});
}

}  // namespace parity
