#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/shape.h"

namespace parity {

// Work on one stream runs in order. Between streams only events give an order.
// All communication shares one stream, so every rank launches it in one order, as NCCL demands.
enum class Stream : std::uint8_t { compute, communication };
inline constexpr int kStreams = 2;

// Memory on a device. It lives as long as a tensor or unfinished work refers to it.
class Buffer {
 public:
  virtual ~Buffer() = default;

  // For devices and transports, when they start work on `stream` that uses the memory.
  virtual std::byte* address(Stream stream) = 0;
};

// Which memory a tensor covers, without keeping it.
struct Footprint {
  std::weak_ptr<Buffer> buffer;
  Range bytes;

  bool overlaps(const Footprint& other) const {
    return !buffer.owner_before(other.buffer) && !other.buffer.owner_before(buffer) &&
           std::max(bytes.begin, other.bytes.begin) < std::min(bytes.end(), other.bytes.end());
  }
};

// A contiguous row-major view of a buffer. Copies share the memory.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<Buffer> buffer, Dtype dtype, const Shape& shape)
      : buffer_(std::move(buffer)), dtype_(dtype), shape_(shape) {}

  explicit operator bool() const { return buffer_ != nullptr; }

  Dtype dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Index elements() const { return shape_.elements(); }
  Index rows() const { return shape_.rows(); }
  Index columns() const { return shape_.columns(); }
  Index bytes() const { return elements() * size_of(dtype_); }
  Footprint footprint() const { return {buffer_, {first_ * size_of(dtype_), bytes()}}; }

  // The elements from `first` on, as a tensor of `shape`.
  Tensor view(Index first, const Shape& shape) const;
  Tensor reshaped(const Shape& shape) const;

  template <class T = std::byte>
  T* data(Stream stream) const {
    return reinterpret_cast<T*>(buffer_->address(stream) + first_ * size_of(dtype_));
  }

 private:
  std::shared_ptr<Buffer> buffer_;
  Index first_ = 0;
  Dtype dtype_ = Dtype::fp32;
  Shape shape_;
};

}  // namespace parity
