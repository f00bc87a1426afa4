#pragma once

#include "parallel/rank.h"

namespace parity {

// A sum whose terms a layout can spread over microbatches and ranks. All such sums are made here,
// so that the way they accumulate can change in one place.
class Sum {
 public:
  // `parts`: how many equal parts, along dimension 0, reduce_scatter() is to make.
  Sum(Rank& rank, Dtype dtype, const Shape& shape, int parts = 1);

  const Shape& shape() const { return shape_; }

  // Adds a product. `product.out` and `product.accumulate` are filled in here.
  void add_product(const Site& site, kernel::Matmul product);

  // Adds a tensor that nothing else will use: the first term becomes the sum.
  void add(const Site& site, const Tensor& term);

  // The sum so far, for a kernel that adds to its output.
  Tensor running(const Site& site);

  // Adds up the sums of all the ranks along the axis, and gives the total.
  Tensor all_reduce(const Site& site, const Axis& axis);

  // The same as a request, so that several sums can travel together.
  Request all_reduce_request(const Site& site, const Axis& axis);

  // The request that leaves this rank's part of the total, padded with zeros, in its output.
  Request reduce_scatter(const Site& site, const Axis& axis);

 private:
  Tensor unpadded() const { return padded_.view(0, shape_); }

  Rank& rank_;
  Dtype dtype_;
  Shape shape_;
  Shape padded_shape_;
  Tensor padded_;  // absent before the first term
};

}  // namespace parity
