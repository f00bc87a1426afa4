#pragma once

#include "parallel/rank.h"

// The sums whose terms a layout can spread over microbatches and ranks. Until its last term, such a
// sum is a "partial": a tensor of its own dtype, or in an exact layout its limbs. Either way, two
// partials add element by element, so they travel and reduce as any tensor does.
namespace parity {

Tensor empty_partial(Rank& rank, Dtype dtype, const Shape& shape);

// Launches a kernel whose sum is a partial. kernel::Exact says what `chunk` counts.
template <class K>
void launch_terms(Rank& rank, const Site& site, const K& kernel, Index chunk = 1) {
  rank.launch(site, rank.is_exact() ? Kernel(kernel::Exact<K>{kernel, chunk}) : Kernel(kernel));
}

// The value of a partial that has all its terms.
Tensor total_of(Rank& rank, std::string_view scope, const Tensor& partial, Dtype dtype,
                const Shape& shape);

// One such sum, as it grows.
class Sum {
 public:
  // `parts`: how many equal parts, along dimension 0, reduce_scatter() is to make.
  Sum(Rank& rank, Role role, const Shape& shape, int parts = 1);

  // Adds a product. `product.out` and `product.accumulate` are filled in here.
  void add_product(const Site& site, kernel::Matmul product, Index chunk);

  // Adds a partial that nothing else will use: the first becomes the sum.
  void add_partial(const Site& site, const Tensor& other);

  // The sum so far, for a kernel or a call that adds to it.
  Tensor partial(std::string_view scope);

  // These add up the sums of all the ranks along the axis. Requests can travel together.
  void all_reduce(const Site& site, const Axis& axis);
  Request all_reduce_request(const Site& site, const Axis& axis);
  // Its output is the partial of this rank's part, padded with zeros.
  Request reduce_scatter(const Site& site, const Axis& axis);

  Tensor total(std::string_view scope);

 private:
  Rank& rank_;
  Role role_;
  Dtype dtype_;
  Shape shape_;
  Shape padded_shape_;
  Tensor padded_;  // absent before the first term
  Tensor total_;   // absent since the last
};

}  // namespace parity
