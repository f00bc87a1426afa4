#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/box.h"

namespace parity {

// A tensor in host memory, in the bits of its dtype.
struct HostTensor {
  Dtype dtype = Dtype::fp32;
  Shape shape;
  std::vector<std::byte> bytes;

  static HostTensor zeros(Dtype dtype, const Shape& shape);

  template <class T>
  std::span<T> as() {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <class T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  friend bool operator==(const HostTensor&, const HostTensor&) = default;
};

// A tensor as numbers. fp64 holds every floating dtype exactly.
struct Array {
  Shape shape;
  std::vector<double> values;

  static Array zeros(const Shape& shape);
};

using NamedArrays = std::map<std::string, Array>;

Array widen(const HostTensor& tensor);
HostTensor narrow(const Array& array, Dtype dtype);
HostTensor cut(const HostTensor& whole, const Box& box);

// The box of `whole` += piece
void add_to(Array& whole, const Box& box, const HostTensor& piece);

double sum_of_squares(const HostTensor& tensor);

// The sum over the box of hash(global index, bits). The hashes of a tensor's shards therefore add
// up to the hash of the whole, however it was cut.
std::uint64_t hash_of(const HostTensor& piece, const Box& box);

}  // namespace parity
