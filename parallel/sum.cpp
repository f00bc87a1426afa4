#include "parallel/sum.h"

#include "kernels/limbs.h"

namespace parity {
namespace {

Shape shape_of_partial(const Rank& rank, const Shape& shape) {
  return rank.is_exact() ? limbs::shape_for(shape) : shape;
}

}  // namespace

Tensor empty_partial(Rank& rank, Dtype dtype, const Shape& shape) {
  return rank.empty(rank.is_exact() ? Dtype::fp64 : dtype, shape_of_partial(rank, shape));
}

Tensor total_of(Rank& rank, std::string_view scope, const Tensor& partial, Dtype dtype,
                const Shape& shape) {
  if (!rank.is_exact()) return partial;
  Tensor total = rank.empty(dtype, shape);
  rank.launch({scope, "round_limbs"}, kernel::RoundLimbs{partial, total});
  return total;
}

Sum::Sum(Rank& rank, Role role, const Shape& shape, int parts)
    : rank_(rank),
      role_(role),
      dtype_(dtype_of(role, rank.working())),
      shape_(shape),
      padded_shape_(parts == 1 ? shape : shape.with(0, parts * ceil_div(shape[0], parts))) {}

Tensor Sum::partial(std::string_view scope) {
  total_ = {};
  if (!padded_) {
    padded_ = empty_partial(rank_, dtype_, padded_shape_);
    rank_.launch({scope, "zero"}, kernel::Fill{padded_, 0});
  }
  return padded_.view(0, shape_of_partial(rank_, shape_));
}

void Sum::add_product(const Site& site, kernel::Matmul product, Index chunk) {
  product.accumulate = padded_ || padded_shape_ != shape_;
  if (!product.accumulate) padded_ = empty_partial(rank_, dtype_, shape_);
  product.out = partial(site.scope);
  launch_terms(rank_, site, product, chunk);
}

void Sum::add_partial(const Site& site, const Tensor& other) {
  if (!padded_ && padded_shape_ == shape_) {
    padded_ = other;
  } else {
    const Tensor sum = partial(site.scope);
    rank_.launch(site, kernel::Add{sum, other, sum});
  }
}

void Sum::all_reduce(const Site& site, const Axis& axis) {
  rank_.all_reduce(site, axis, partial(site.scope), Reduction::sum, role_);
}

Request Sum::all_reduce_request(const Site& site, const Axis& axis) {
  const Tensor sum = partial(site.scope);
  return {CallKind::all_reduce, site, axis.group, sum, sum, Reduction::sum, -1, {}, role_};
}

Request Sum::reduce_scatter(const Site& site, const Axis& axis) {
  partial(site.scope);
  return rank_.reduce_scatter(site, axis, padded_, role_);
}

Tensor Sum::total(std::string_view scope) {
  if (!total_) total_ = total_of(rank_, scope, partial(scope), dtype_, shape_);
  return total_;
}

}  // namespace parity
