#pragma once

#include <array>
#include <initializer_list>
#include <span>
#include <string>

#include "core/dtype.h"

namespace parity {

// The sizes of a row-major tensor, or a position in one. No dimensions means a scalar.
class Shape {
 public:
  static constexpr int kMaxDimensions = 6;

  Shape() = default;
  explicit Shape(std::span<const Index> sizes);
  Shape(std::initializer_list<Index> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}

  int dimensions() const { return dimensions_; }
  Index operator[](int dimension) const { return sizes_[dimension]; }
  Index& operator[](int dimension) { return sizes_[dimension]; }
  const Index* begin() const { return sizes_.data(); }
  const Index* end() const { return sizes_.data() + dimensions_; }

  Index elements() const { return rows() * columns(); }

  // The tensor seen as a matrix: the last dimension, and all the others.
  Index columns() const { return dimensions_ == 0 ? 1 : sizes_[dimensions_ - 1]; }
  Index rows() const {
    Index product = 1;
    for (int d = 0; d + 1 < dimensions_; ++d) product *= sizes_[d];
    return product;
  }

  // A copy with one size replaced.
  Shape with(int dimension, Index size) const;
  Shape with_columns(Index size) const { return with(dimensions_ - 1, size); }
  // With one more dimension, before the others.
  Shape with_front(Index size) const;
  Shape without_columns() const { return Shape(std::span(begin(), end() - 1)); }

  friend auto operator<=>(const Shape&, const Shape&) = default;

 private:
  std::array<Index, kMaxDimensions> sizes_{};
  int dimensions_ = 0;
};

std::string to_string(const Shape& shape);

// Where element number `index` of a tensor lies.
Shape position_of(Index index, const Shape& shape);

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

struct Range {
  Index begin = 0;
  Index size = 0;

  Index end() const { return begin + size; }
  bool contains(Index i) const { return begin <= i && i < end(); }

  friend auto operator<=>(const Range&, const Range&) = default;
};

// Part `index` of `total` items cut as torch.chunk does: the last parts may be short or empty.
Range chunk(Index total, Index parts, Index index);

}  // namespace parity
