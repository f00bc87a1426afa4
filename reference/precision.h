#pragma once

#include <Eigen/Core>

#include "core/host_tensor.h"
#include "core/precision.h"

// The precisions of the reference. `P::round` marks each place where an operation's output
// is stored in the working dtype, and `P::factor` the inputs of a product with a weight. All else
// is in P::Scalar, the master dtype.
namespace parity::reference {

template <class S>
struct Native {
  using Scalar = S;
  using Matrix = Eigen::Matrix<S, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Vector = Eigen::Matrix<S, Eigen::Dynamic, 1>;

  static Matrix round(Matrix x) { return x; }
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): used within one expression
  static const auto& factor(const auto& x) { return x; }
};

// Some kernels round a factor to ten bits, and others cut it off there. Cutting errs more.
struct EmulatedTf32 : Native<float> {
  static Matrix factor(Matrix x) {
    for (float& value : std::span(x.data(), x.size()))
      value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xFFFFE000U);
    return x;
  }
};

struct EmulatedBf16 : Native<float> {
  static Matrix round(Matrix x) {
    for (float& value : std::span(x.data(), x.size())) {
      value = static_cast<float>(Eigen::bfloat16(value));
    }
    return x;
  }
};

struct EmulatedFp16 : Native<float> {
  static Matrix round(Matrix x) {
    for (float& value : std::span(x.data(), x.size()))
      value = static_cast<float>(Eigen::half(value));
    return x;
  }
};

template <class P>
using Matrix = typename P::Matrix;
template <class P>
using Vector = typename P::Vector;
template <class P>
using Scalar = typename P::Scalar;

// Calls visit(P{}).
template <class Visit>
auto with_precision(Precision precision, Visit visit) {
  if (precision == Precision::fp64) return visit(Native<double>{});
  if (precision == Precision::fp32) return visit(Native<float>{});
  if (precision == Precision::tf32) return visit(EmulatedTf32{});
  if (precision == Precision::fp16) return visit(EmulatedFp16{});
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
