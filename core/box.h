#pragma once

#include <string>

#include "core/shape.h"

namespace parity {

// A rectangular part of a global tensor.
struct Box {
  Shape global;
  Shape offset;
  Shape extent;

  static Box whole(const Shape& global);

  // The part of this box that `range`, counted from the box's corner, selects along `dimension`.
  Box narrowed(int dimension, Range range) const;

  bool lies_inside() const;

  friend auto operator<=>(const Box&, const Box&) = default;
};

// As a slice: "[0:4, 32:64]".
std::string to_string(const Box& box);

// Calls visit(global index, index within the box, length) for each contiguous run of the box.
template <class Visit>
void for_each_run(const Box& box, Visit visit) {
  // The dimensions after `last` are whole, so a run goes through them.
  int last = box.global.dimensions() - 1;
  Index inner = 1;
  for (; last > 0 && box.offset[last] == 0 && box.extent[last] == box.global[last]; --last)
    inner *= box.global[last];
  const Index length = last < 0 ? 1 : inner * box.extent[last];
  const Index runs = length == 0 ? 0 : box.extent.elements() / length;
  for (Index run = 0; run < runs; ++run) {
    Index start = last < 0 ? 0 : inner * box.offset[last];
    Index stride = last < 0 ? 1 : inner * box.global[last];
    Index rest = run;
    for (int d = last - 1; d >= 0; --d) {
      start += (box.offset[d] + rest % box.extent[d]) * stride;
      rest /= box.extent[d];
      stride *= box.global[d];
    }
    visit(start, run * length, length);
  }
}

}  // namespace parity
