#include "core/host_tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include <xxhash.h>

#include "core/fp16.h"
#include "core/sum_of.h"

namespace parity {
namespace {

static_assert(std::endian::native == std::endian::little, "stored tensors are little-endian");

// Calls visit(number), where number(i) is element i.
template <class Visit>
auto with_numbers(const HostTensor& tensor, Visit visit) {
  const auto as = [&]<class T, class Via = T>() {
    return visit([values = tensor.as<T>()](Index i) {
      return static_cast<double>(static_cast<Via>(values[i]));
    });
  };
  switch (tensor.dtype) {
    case Dtype::fp64:
      return as.template operator()<double>();
    case Dtype::fp32:
      return as.template operator()<float>();
    case Dtype::bf16:
      return as.template operator()<Bf16, float>();
    case Dtype::fp16:
      return as.template operator()<Fp16, float>();
    case Dtype::int64:
      return as.template operator()<Index>();
    default:
      throw std::logic_error("no values have this dtype");
  }
}

template <class T, class Encode>
HostTensor encode_all(const Array& array, Dtype dtype, Encode encode) {
  HostTensor tensor = HostTensor::zeros(dtype, array.shape);
  std::ranges::transform(array.values, tensor.as<T>().begin(), encode);
  return tensor;
}

template <class Bits>
[[gnu::flatten]] std::uint64_t hash_elements(const HostTensor& piece, const Box& box) {
  std::uint64_t sum = 0;
  for_each_run(box, [&](Index global, Index local, Index length) {
    for (Index i = 0; i < length; ++i) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, &piece.bytes[(local + i) * sizeof(Bits)], sizeof(Bits));
      sum += XXH3_64bits_withSeed(&bits, sizeof bits, global + i);
    }
  });
  return sum;
}

}  // namespace

HostTensor HostTensor::zeros(Dtype dtype, const Shape& shape) {
  return {dtype, shape, std::vector<std::byte>(shape.elements() * size_of(dtype))};
}

Array Array::zeros(const Shape& shape) { return {shape, std::vector<double>(shape.elements())}; }

Array widen(const HostTensor& tensor) {
  Array array = Array::zeros(tensor.shape);
  with_numbers(tensor, [&](auto number) {
    for (Index i = 0; i < std::ssize(array.values); ++i) array.values[i] = number(i);
  });
  return array;
}

HostTensor narrow(const Array& array, Dtype dtype) {
  switch (dtype) {
    case Dtype::fp64:
      return encode_all<double>(array, dtype, [](double x) { return x; });
    case Dtype::fp32:
      return encode_all<float>(array, dtype, [](double x) { return static_cast<float>(x); });
    case Dtype::bf16:
      return encode_all<Bf16>(array, dtype, [](double x) { return Bf16(static_cast<float>(x)); });
    case Dtype::fp16:
      return encode_all<Fp16>(array, dtype, [](double x) { return Fp16(static_cast<float>(x)); });
    case Dtype::int64:
      return encode_all<Index>(array, dtype, [](double x) { return static_cast<Index>(x); });
    default:
      throw std::logic_error("narrow: no values have this dtype");
  }
}

void add_to(Array& whole, const Box& box, const HostTensor& piece) {
  with_numbers(piece, [&](auto number) {
    for_each_run(box, [&](Index global, Index local, Index length) {
      for (Index i = 0; i < length; ++i) whole.values[global + i] += number(local + i);
    });
  });
}

double sum_of_squares(const HostTensor& tensor) {
  return with_numbers(tensor, [&](auto number) {
    return sum_of(tensor.shape.elements(), [&](Index i) { return number(i) * number(i); });
  });
}

HostTensor cut(const HostTensor& whole, const Box& box) {
  if (whole.shape != box.global || !box.lies_inside()) throw std::logic_error("cut: bad box");
  HostTensor piece = HostTensor::zeros(whole.dtype, box.extent);
  const Index size = size_of(whole.dtype);
  for_each_run(box, [&](Index global, Index local, Index length) {
    std::memcpy(&piece.bytes[local * size], &whole.bytes[global * size], length * size);
  });
  return piece;
}

std::uint64_t hash_of(const HostTensor& piece, const Box& box) {
  if (piece.shape.elements() != box.extent.elements()) throw std::logic_error("hash_of: bad box");
  switch (size_of(piece.dtype)) {
    case 2:
      return hash_elements<std::uint16_t>(piece, box);
    case 4:
      return hash_elements<std::uint32_t>(piece, box);
    default:
      return hash_elements<std::uint64_t>(piece, box);
  }
}

}  // namespace parity
