#pragma once

#include <Eigen/Core>

#include "core/host_tensor.h"

// The three precisions of the reference. `P::round` marks each place where an operation's output
// is stored in the working dtype; all else is in P::Scalar, the master dtype.
namespace parity::reference {

template <class S>
struct Native {
  using Scalar = S;
  using Matrix = Eigen::Matrix<S, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Vector = Eigen::Matrix<S, Eigen::Dynamic, 1>;

  static Matrix round(Matrix x) { return x; }
};

struct EmulatedBf16 : Native<float> {
  static Matrix round(Matrix x) {
    for (float& value : std::span(x.data(), x.size())) {
      value = static_cast<float>(Eigen::bfloat16(value));
    }
    return x;
  }
};

template <class P>
using Matrix = typename P::Matrix;
template <class P>
using Vector = typename P::Vector;
template <class P>
using Scalar = typename P::Scalar;

// Calls visit(P{}) for the precision of a working dtype.
template <class Visit>
auto with_precision(Dtype dtype, Visit visit) {
  if (dtype == Dtype::fp64) return visit(Native<double>{});
  if (dtype == Dtype::fp32) return visit(Native<float>{});
  return visit(EmulatedBf16{});
}

// An array as a matrix whose columns are its last dimension.
inline auto as_matrix(const Array& array) {
  return Native<double>::Matrix::Map(array.values.data(), array.shape.rows(),
                                     array.shape.columns());
}
inline auto as_matrix(Array& array) {
  return Native<double>::Matrix::Map(array.values.data(), array.shape.rows(),
                                     array.shape.columns());
}

}  // namespace parity::reference
