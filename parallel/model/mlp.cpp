#include "parallel/model/mlp.h"

namespace parity {

Mlp::Mlp(Rank& rank, ParameterGroup& group, std::string name, const ModelConfig& model)
    : rank_(rank),
      name_(std::move(name)),
      gate_proj_(rank, group, name_ + ".gate_proj", {model.intermediate_size, model.hidden_size},
                 Split::rows),
      up_proj_(rank, group, name_ + ".up_proj", {model.intermediate_size, model.hidden_size},
               Split::rows),
      down_proj_(rank, group, name_ + ".down_proj", {model.hidden_size, model.intermediate_size},
                 Split::columns) {}

Tensor Mlp::forward(const Tensor& x, Saved& saved) {
  const Tensor gate = gate_proj_.forward(x);  // [T, F/n]
  const Tensor up = up_proj_.forward(x);      // [T, F/n]
  saved = {x, gate, up, rank_.empty_like(gate)};
  rank_.launch({name_, "swiglu"}, kernel::SwiGlu{gate, up, saved.hidden});

  Sum y(rank_, x.dtype(), x.shape());
  down_proj_.add_forward(saved.hidden, y);                 // [T, D], this rank's term
  return y.all_reduce({name_, "all_reduce"}, rank_.tp());  // [T, D], equal on every rank
}

Tensor Mlp::input_gradient(const Tensor& dy, Saved& saved) {
  const Tensor dhidden = down_proj_.input_gradient(dy);  // [T, F/n]
  saved.dy = dy;
  saved.dgate = rank_.empty_like(dhidden);
  saved.dup = rank_.empty_like(dhidden);
  rank_.launch({name_, "swiglu_gradient"},
               kernel::SwiGluGradient{dhidden, saved.gate, saved.up, saved.dgate, saved.dup});
  saved.gate = saved.up = {};

  Sum dx(rank_, dy.dtype(), dy.shape());
  gate_proj_.add_input_gradient(saved.dgate, dx);
  up_proj_.add_input_gradient(saved.dup, dx);
  return dx.all_reduce({name_, "all_reduce_gradient"}, rank_.tp());
}

void Mlp::weight_gradient(const Saved& saved) {
  down_proj_.weight_gradient(saved.dy, saved.hidden);
  gate_proj_.weight_gradient(saved.dgate, saved.x);
  up_proj_.weight_gradient(saved.dup, saved.x);
}

}  // namespace parity
