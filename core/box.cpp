#include "core/box.h"

#include <fmt/core.h>

namespace parity {

Box Box::whole(const Shape& global) {
  Shape origin = global;
  for (int d = 0; d < global.dimensions(); ++d) origin[d] = 0;
  return {global, origin, global};
}

Box Box::narrowed(int dimension, Range range) const {
  return {global, offset.with(dimension, offset[dimension] + range.begin),
          extent.with(dimension, range.size)};
}

bool Box::lies_inside() const {
  const int dimensions = global.dimensions();
  if (offset.dimensions() != dimensions || extent.dimensions() != dimensions) return false;
  for (int d = 0; d < dimensions; ++d) {
    if (offset[d] < 0 || extent[d] < 0 || offset[d] > global[d]) return false;
    if (extent[d] > global[d] - offset[d]) return false;
  }
  return true;
}

std::string to_string(const Box& box) {
  std::string text;
  for (int d = 0; d < box.global.dimensions(); ++d) {
    text += fmt::format("{}{}:{}", d > 0 ? ", " : "", box.offset[d], box.offset[d] + box.extent[d]);
  }
  return "[" + text + "]";
}

}  // namespace parity
