#pragma once

#include "reference/block.h"

namespace parity::reference {

// The half of a layer that takes each token by itself. backward() belongs to the latest forward()
// that has had none, and gets the same x.
template <class P>
struct FeedForward {
  virtual ~FeedForward() = default;

  virtual Matrix<P> forward(const Matrix<P>& x, const Row& row) = 0;
  virtual Matrix<P> backward(const Matrix<P>& dy, const Matrix<P>& x, const Row& row) = 0;
  virtual void forget_passes() = 0;
};

template <class P>
class Mlp final : public FeedForward<P> {
 public:
  Mlp(const std::string& name, WeightTable<P>& w)
      : w_gate_(w[name + ".gate_proj"]),
        w_up_(w[name + ".up_proj"]),
        w_down_(w[name + ".down_proj"]) {}

  Matrix<P> forward(const Matrix<P>& x, const Row& /*row*/) override {
    const auto& gated = passes_.emplace_back(GateUp<P>{linear(x, w_gate_), linear(x, w_up_)});
    return linear(gated.forward(), w_down_);
  }

  Matrix<P> backward(const Matrix<P>& dy, const Matrix<P>& x, const Row& /*row*/) override {
    const SwiGlu<P> gated = std::move(passes_.back());
    passes_.pop_back();
    const auto [dgate, dup] = gated.backward(linear_backward(dy, gated.forward(), w_down_));
    return P::round(linear_backward(dgate, x, w_gate_) + linear_backward(dup, x, w_up_));
  }

  void forget_passes() override { passes_.clear(); }

 private:
  Weight<P>&w_gate_, &w_up_, &w_down_;
  std::vector<SwiGlu<P>> passes_;
};

}  // namespace parity::reference
