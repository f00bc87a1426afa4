#include "parallel/model/rope.h"

#include <cmath>

namespace parity {

// In fp64 and rounded once: an fp32 angle at a late position is off by far more than round-off.
std::vector<double> rope_table(double (*wave)(double), const Positions& positions, Index pairs,
                               double theta) {
  std::vector<double> table;
  for (const Index position : positions.list()) {
    for (Index pair = 0; pair < pairs; ++pair) {
      const double exponent = -static_cast<double>(pair) / static_cast<double>(pairs);
      table.push_back(wave(static_cast<double>(position) * std::pow(theta, exponent)));
    }
  }
  return table;
}

Tensor Rope::turn(const Site& site, const Tensor& x, Flow flow) {
  if (!cos_) {
    cos_ = table({site.scope, "rope_cos"}, std::cos);
    sin_ = table({site.scope, "rope_sin"}, std::sin);
  }
  Tensor y = rank_.empty_like(x);
  rank_.launch(site, kernel::Rope{x, cos_, sin_, y, flow == Flow::backward});
  return y;
}

Tensor Rope::table(const Site& site, double (*wave)(double)) {
  return rank_.feed_numbers(site, rank_.master(), {positions_.size(), pairs_},
                            [&] { return rope_table(wave, positions_, pairs_, theta_); });
}

}  // namespace parity
