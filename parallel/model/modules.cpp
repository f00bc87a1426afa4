#include "parallel/model/modules.h"

namespace parity {

void Linear::weight_gradient(const Tensor& dy, const Tensor& x) {
  if (w_.is_frozen()) return;
  w_.gradient().add_product({name_, "weight_gradient"}, {.a = dy, .b = x, .transpose_a = true},
                            tokens_in_term_);
}

RmsNorm::RmsNorm(const Scope& scope, const ModelConfig& sizes)
    : rank_(scope.rank),
      name_(scope.name),
      w_(scope.declare_weight({sizes.hidden_size}, scope.sequence.tp().split_outside())),
      eps_(sizes.rms_norm_eps) {}

Tensor RmsNorm::forward(const Tensor& x, Saved& saved) {
  saved = {x, rank_.empty(rank_.master(), x.shape().without_columns())};
  Tensor y = rank_.empty_like(x);
  rank_.launch({name_, "forward"}, kernel::RmsNorm{x, w_.weight(), y, saved.inverse_rms, eps_});
  return y;
}

Tensor RmsNorm::input_gradient(const Tensor& dy, Saved& saved) {
  saved.dy = dy;
  Tensor dx = rank_.empty_like(dy);
  rank_.launch({name_, "input_gradient"},
               kernel::RmsNormInputGradient{dy, saved.x, w_.weight(), saved.inverse_rms, dx});
  return dx;
}

void RmsNorm::weight_gradient(const Saved& saved) {
  if (w_.is_frozen()) return;
  const Site site{name_, "weight_gradient"};
  launch_terms(rank_, site,
               kernel::RmsNormWeightGradient{saved.dy, saved.x, saved.inverse_rms,
                                             w_.gradient().partial(name_)});
}

}  // namespace parity
