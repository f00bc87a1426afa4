#include "kernels/cpu/cpu_device.h"

#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/support.h"

namespace parity {
namespace {

// Takes its memory at first use: a whole step is queued before any of it runs. It starts as NaNs,
// so that a read before the write shows.
class CpuBuffer final : public Buffer {
 public:
  CpuBuffer(Index size, ThreadPool& pool) : size_(size + cpu::kCacheLine), pool_(pool) {}

  std::byte* address(Stream /*stream*/) override {
    if (!bytes_) {
      bytes_ = std::make_unique_for_overwrite<std::byte[]>(size_);
      cpu::for_spans(pool_, size_, 4 * cpu::kElementsPerTask, [&](Index begin, Index end) {
        std::fill_n(&bytes_[begin], end - begin, std::byte{0xFF});
      });
    }
    return cpu::at_cache_line(bytes_.get());
  }

  // Spares the NaNs, if the next work is sure to write all over them.
  void expect_write(Index bytes) {
    if (!bytes_ && bytes + cpu::kCacheLine == size_)
      bytes_ = std::make_unique_for_overwrite<std::byte[]>(size_);
  }

 private:
  Index size_;
  ThreadPool& pool_;
  std::unique_ptr<std::byte[]> bytes_;
};

// These make most of a step's bytes.
bool replaces_its_outputs(const Kernel& kernel) {
  if (const auto* product = std::get_if<kernel::Matmul>(&kernel)) return !product->accumulate;
  return std::holds_alternative<kernel::SwiGlu>(kernel) ||
         std::holds_alternative<kernel::SwiGluGradient>(kernel) ||
         std::holds_alternative<kernel::Add>(kernel) ||
         std::holds_alternative<kernel::Rope>(kernel);
}

}  // namespace

Tensor CpuDevice::allocate(Dtype dtype, const Shape& shape) {
  return {std::make_shared<CpuBuffer>(shape.elements() * size_of(dtype), pool_), dtype, shape};
}

void CpuDevice::launch(Stream stream, const Site& site, const Kernel& kernel) {
  validate(site, kernel);
  if (replaces_its_outputs(kernel)) {
    for (const Tensor& input : inputs_of(kernel)) input.data(stream);  // one may be an output too
    for (const Tensor& out : outputs_of(kernel))
      dynamic_cast<CpuBuffer&>(*out.footprint().buffer.lock()).expect_write(out.bytes());
  }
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
