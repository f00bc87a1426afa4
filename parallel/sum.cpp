#include "parallel/sum.h"

namespace parity {

Sum::Sum(Rank& rank, Dtype dtype, const Shape& shape, int parts)
    : rank_(rank),
      dtype_(dtype),
      shape_(shape),
      padded_shape_(parts == 1 ? shape : shape.with(0, parts * ceil_div(shape[0], parts))) {}

Tensor Sum::running(const Site& site) {
  if (!padded_) padded_ = rank_.filled({site.scope, "zero"}, dtype_, padded_shape_, 0);
  return unpadded();
}

void Sum::add_product(const Site& site, kernel::Matmul product) {
  product.accumulate = padded_ || padded_shape_ != shape_;
  if (!product.accumulate) padded_ = rank_.empty(dtype_, shape_);
  product.out = running(site);
  rank_.launch(site, product);
}

void Sum::add(const Site& site, const Tensor& term) {
  if (!padded_ && padded_shape_ == term.shape()) {
    padded_ = term;
  } else {
    const Tensor sum = running(site);
    rank_.launch(site, kernel::Add{sum, term, sum});
  }
}

Tensor Sum::all_reduce(const Site& site, const Axis& axis) {
  Tensor total = running(site);
  rank_.all_reduce(site, axis, total, Reduction::sum);
  return total;
}

Request Sum::all_reduce_request(const Site& site, const Axis& axis) {
  const Tensor total = running(site);
  return {CallKind::all_reduce, site, axis.group, total, total, Reduction::sum};
}

Request Sum::reduce_scatter(const Site& site, const Axis& axis) {
  running(site);
  const Tensor part = rank_.empty(dtype_, padded_shape_.with(0, padded_shape_[0] / axis.size()));
  return {CallKind::reduce_scatter, site, axis.group, padded_, part, Reduction::sum};
}

}  // namespace parity
