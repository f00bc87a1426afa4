#include "parallel/model/modules.h"

namespace parity {

Linear::Linear(Rank& rank, ParameterGroup& group, std::string name, const Shape& shape, Split split)
    : rank_(rank), name_(std::move(name)), w_(group.declare(name_ + ".weight", shape, split)) {}

Tensor Linear::forward(const Tensor& x) {
  Tensor y = rank_.empty(x.dtype(), x.shape().with_columns(w_.weight().rows()));
  rank_.launch({name_, "forward"}, kernel::Matmul{x, w_.weight(), y, false, true});
  return y;
}

void Linear::add_forward(const Tensor& x, Sum& y) {
  y.add_product({name_, "forward"}, {.a = x, .b = w_.weight(), .transpose_b = true});
}

Tensor Linear::input_gradient(const Tensor& dy) {
  Tensor dx = rank_.empty(dy.dtype(), dy.shape().with_columns(w_.weight().columns()));
  rank_.launch({name_, "input_gradient"}, kernel::Matmul{dy, w_.weight(), dx});
  return dx;
}

void Linear::add_input_gradient(const Tensor& dy, Sum& dx) {
  dx.add_product({name_, "input_gradient"}, {.a = dy, .b = w_.weight()});
}

void Linear::weight_gradient(const Tensor& dy, const Tensor& x) {
  w_.gradient().add_product({name_, "weight_gradient"}, {.a = dy, .b = x, .transpose_a = true});
}

RmsNorm::RmsNorm(Rank& rank, ParameterGroup& group, std::string name, const ModelConfig& model)
    : rank_(rank),
      name_(std::move(name)),
      w_(group.declare(name_ + ".weight", {model.hidden_size}, Split::none)),
      eps_(model.rms_norm_eps) {}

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

// Every tensor-parallel rank sees all the tokens, so each already has the whole gradient.
void RmsNorm::weight_gradient(const Saved& saved) {
  const Site site{name_, "weight_gradient"};
  rank_.launch(site, kernel::RmsNormWeightGradient{saved.dy, saved.x, saved.inverse_rms,
                                                   w_.gradient().running(site)});
}

}  // namespace parity
