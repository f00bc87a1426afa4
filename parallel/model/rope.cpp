#include "parallel/model/rope.h"

#include <cmath>

namespace parity {

Tensor Rope::turn(const Site& site, const Tensor& x, Flow flow) {
  if (!cos_) make_tables();
  Tensor y = rank_.empty_like(x);
  rank_.launch(site, kernel::Rope{x, cos_, sin_, y, flow == Flow::backward});
  return y;
}

// In fp64 and rounded once: an fp32 angle at a late position is off by far more than round-off.
void Rope::make_tables() {
  Array cos{{positions_.size(), pairs_}, {}};
  Array sin = cos;
  for (const Index position : positions_.list()) {
    for (Index pair = 0; pair < pairs_; ++pair) {
      const double exponent = -static_cast<double>(pair) / static_cast<double>(pairs_);
      const double angle = static_cast<double>(position) * std::pow(theta_, exponent);
      cos.values.push_back(std::cos(angle));
      sin.values.push_back(std::sin(angle));
    }
  }
  cos_ = rank_.upload(narrow(cos, rank_.master()));
  sin_ = rank_.upload(narrow(sin, rank_.master()));
}

}  // namespace parity
