#include "kernels/tensor.h"

#include <stdexcept>

namespace parity {

Tensor Tensor::view(Index first, const Shape& shape) const {
  if (first < 0 || first + shape.elements() > elements()) {
    throw std::logic_error("Tensor::view: past the end of " + to_string(shape_));
  }
  Tensor part = *this;
  part.first_ += first;
  part.shape_ = shape;
  return part;
}

Tensor Tensor::reshaped(const Shape& shape) const {
  if (shape.elements() != elements()) {
    throw std::logic_error("Tensor::reshaped: " + to_string(shape_) + " to " + to_string(shape));
  }
  return view(0, shape);
}

}  // namespace parity
