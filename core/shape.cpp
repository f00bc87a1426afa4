#include "core/shape.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>

namespace parity {

Shape::Shape(std::span<const Index> sizes) : dimensions_(static_cast<int>(sizes.size())) {
  if (dimensions_ > kMaxDimensions) throw std::logic_error("Shape: too many dimensions");
  std::copy(sizes.begin(), sizes.end(), sizes_.begin());
}

Shape Shape::with(int dimension, Index size) const {
  Shape changed = *this;
  changed[dimension] = size;
  return changed;
}

Shape Shape::with_front(Index size) const {
  std::array<Index, kMaxDimensions + 1> sizes{size};
  std::copy(begin(), end(), sizes.begin() + 1);
  return Shape(std::span(sizes).first(dimensions_ + 1));
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", "));
}

Shape position_of(Index index, const Shape& shape) {
  Shape position = shape;
  for (int d = shape.dimensions() - 1; d >= 0; --d) {
    position[d] = index % shape[d];
    index /= shape[d];
  }
  return position;
}

Range chunk(Index total, Index parts, Index index) {
  const Index full = ceil_div(total, parts);
  const Index begin = std::min(total, index * full);
  return {begin, std::min(full, total - begin)};
}

}  // namespace parity
