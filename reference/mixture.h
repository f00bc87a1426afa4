#pragma once

#include "reference/feed_forward.h"
#include "reference/routing.h"

namespace parity::reference {

// Gives the weights w [S, E] of the experts' outputs, which are zero for those not chosen.
template <class P>
class Router {
 public:
  Router(std::string name, const RoutingRule& rule, WeightTable<P>& w)
      : name_(std::move(name)),
        rule_(rule),
        w_(w[name_]),
        bias_(w.find(std::string(name_).append(kRouterBias))) {}

  // By expert, the positions that chose it.
  const std::vector<std::vector<Index>>& tokens() const { return tokens_; }

  Matrix<P> forward(const Matrix<P>& x, const Row& row) {
    const Matrix<P> z = wide_linear(x, w_);
    p_ = rule_.sigmoid ? sigmoid<P>(z) : Matrix<P>(log_softmax<P>(z).array().exp());
    choose(rule_.sigmoid ? Matrix<P>(p_.rowwise() + bias_->value.row(0)) : z, row);
    const Matrix<P> chosen = p_.cwiseProduct(is_chosen_);
    inverse_sum_ = Vector<P>::Ones(x.rows());
    if (rule_.normalises) inverse_sum_ = (chosen.rowwise().sum().array() + kTiny).inverse();
    shares_ = inverse_sum_.asDiagonal() * chosen;
    return static_cast<Scalar<P>>(rule_.factor) * shares_;
  }

  Matrix<P> backward(const Matrix<P>& dw, const Matrix<P>& x, const Row& row) {
    Matrix<P> dp = static_cast<Scalar<P>>(rule_.factor) * dw;
    if (rule_.normalises) dp = inverse_sum_.asDiagonal() * less_its_mean(dp, shares_);
    // A single choice has the weight 1, whatever the scores.
    if (rule_.normalises && rule_.per_token == 1) dp.setZero();
    dp = dp.cwiseProduct(is_chosen_);
    if (row.routing->balancing != Balancing::none) dp += balancing_gradient(row);
    const Matrix<P> dz = p_.cwiseProduct(rule_.sigmoid ? Matrix<P>(dp.array() * (1 - p_.array()))
                                                       : less_its_mean(dp, p_));
    return linear_backward(P::round(dz), x, w_);
  }

 private:
  static constexpr auto kTiny = static_cast<Scalar<P>>(1e-20);

  static Matrix<P> less_its_mean(const Matrix<P>& x, const Matrix<P>& odds) {
    return x.colwise() - x.cwiseProduct(odds).rowwise().sum();
  }

  void choose(const Matrix<P>& scores, const Row& row) {
    Routes& routes = row.routing->by_router.at(name_);
    const Index first = row.index * scores.rows();
    std::copy_n(scores.data(), scores.size(), &routes.scores.values[first * rule_.experts]);
    is_chosen_.setZero(scores.rows(), scores.cols());
    tokens_.assign(rule_.experts, {});
    for (Index t = 0; t < scores.rows(); ++t) {
      for (const Index e : routes.choose(first + t, rule_, row.routing->tip)) {
        is_chosen_(t, e) = 1;
        tokens_[e].push_back(t);
      }
    }
  }

  // The loss is E Σₑ fₑ Pₑ. Over the T tokens that count together, fₑ = loadₑ / (k T), and Pₑ is
  // the mean of pₑ / Σ p. Where those are a row's, the loss is the mean over the rows.
  Matrix<P> balancing_gradient(const Row& row) const {
    Routing& routing = *row.routing;
    Routes& routes = routing.by_router.at(name_);
    const Range all{0, routes.chosen.shape.rows()};
    const Range together =
        routing.balancing == Balancing::batch ? all : Range{row.index * p_.rows(), p_.rows()};
    const double per_load = static_cast<double>(rule_.experts) /
                            static_cast<double>(rule_.per_token * together.size * all.size);
    const Array loads{{rule_.experts}, routes.loads(together)};
    const double mean_load = as_matrix(loads).mean();  // whose part of the loss is a constant
    const Matrix<P> prices = (per_load * (as_matrix(loads).array() - mean_load))
                                 .template cast<Scalar<P>>()
                                 .replicate(p_.rows(), 1);
    const Vector<P> inverse_sum = p_.rowwise().sum().cwiseInverse();
    const Matrix<P> odds = inverse_sum.asDiagonal() * p_;
    routing.balancing_losses[row.index] +=
        prices.cwiseProduct(odds).sum() + per_load * mean_load * static_cast<double>(p_.rows());
    Matrix<P> dp = inverse_sum.asDiagonal() * less_its_mean(prices, odds);
    dp *= static_cast<Scalar<P>>(routing.balancing_weight);
    std::copy_n(dp.data(), dp.size(), &routes.balancing_gradient.values[row.index * dp.size()]);
    return dp;
  }

  std::string name_;
  RoutingRule rule_;
  Weight<P>& w_;
  Weight<P>* bias_;
  Matrix<P> p_, is_chosen_, shares_;
  Vector<P> inverse_sum_;
  std::vector<std::vector<Index>> tokens_;
};

// y = Σₑ wₑ · expertₑ(x) + σ(x · v) · shared(x). A model may lack the last term, or its gate.
template <class P>
class Mixture final : public FeedForward<P> {
 public:
  Mixture(const std::string& name, const ExpertsConfig& config, WeightTable<P>& w)
      : router_(name + ".gate", config.routing, w),
        w_gate_up_(w.stack(name + ".experts.gate_up_proj")),
        w_down_(w.stack(name + ".experts.down_proj")),
        shared_gate_(w.find(name + ".shared_expert_gate.weight")),
        experts_(w_down_.size()) {
    if (config.shared_width > 0) shared_.emplace(name + "." + config.shared_module(), w);
  }

  Matrix<P> forward(const Matrix<P>& x, const Row& row) override {
    w_ = router_.forward(x, row);
    Matrix<P> y = Matrix<P>::Zero(x.rows(), x.cols());
    for (Index e = 0; e < std::ssize(experts_); ++e) {
      const std::vector<Index>& tokens = router_.tokens()[e];
      if (tokens.empty()) continue;
      Expert& s = experts_[e];
      s.x = rows_at(tokens, x);
      const Matrix<P> both = linear(s.x, w_gate_up_[e]);
      s.gated = SwiGlu<P>({both.leftCols(both.cols() / 2), both.rightCols(both.cols() / 2)});
      s.y = linear(s.gated.forward(), w_down_[e]);
      for (Index i = 0; i < s.y.rows(); ++i) y.row(tokens[i]) += w_(tokens[i], e) * s.y.row(i);
    }
    y = P::round(std::move(y));
    return shared_ ? P::round(y + shared_forward(*shared_, x, row)) : y;
  }

  Matrix<P> backward(const Matrix<P>& dy, const Matrix<P>& x, const Row& row) override {
    Matrix<P> dw = Matrix<P>::Zero(w_.rows(), w_.cols());
    Matrix<P> dx = Matrix<P>::Zero(x.rows(), x.cols());
    for (Index e = 0; e < std::ssize(experts_); ++e) {
      const std::vector<Index>& tokens = router_.tokens()[e];
      if (tokens.empty()) continue;
      const Expert& s = experts_[e];
      Matrix<P> down = rows_at(tokens, dy);
      for (Index i = 0; i < down.rows(); ++i) {
        dw(tokens[i], e) = down.row(i).dot(s.y.row(i));
        down.row(i) *= w_(tokens[i], e);
      }
      const auto [dgate, dup] =
          s.gated.backward(linear_backward(P::round(down), s.gated.forward(), w_down_[e]));
      Matrix<P> dboth(dgate.rows(), 2 * dgate.cols());
      dboth << dgate, dup;
      const Matrix<P> own = linear_backward(dboth, s.x, w_gate_up_[e]);
      for (Index i = 0; i < own.rows(); ++i) dx.row(tokens[i]) += own.row(i);
    }
    dx = P::round(P::round(dx) + router_.backward(dw, x, row));
    return shared_ ? P::round(dx + shared_backward(*shared_, dy, x, row)) : dx;
  }

  void forget_passes() override {
    if (shared_) shared_->forget_passes();
  }

 private:
  struct Expert {
    Matrix<P> x, y;
    SwiGlu<P> gated;
  };

  static Matrix<P> rows_at(const std::vector<Index>& tokens, const Matrix<P>& x) {
    Matrix<P> rows(std::ssize(tokens), x.cols());
    for (Index i = 0; i < rows.rows(); ++i) rows.row(i) = x.row(tokens[i]);
    return rows;
  }

  Matrix<P> shared_forward(Mlp<P>& mlp, const Matrix<P>& x, const Row& row) {
    shared_y_ = mlp.forward(x, row);
    if (shared_gate_ == nullptr) return shared_y_;
    opening_ = sigmoid<P>(wide_linear(x, *shared_gate_));
    return P::round(opening_.asDiagonal() * shared_y_);
  }

  Matrix<P> shared_backward(Mlp<P>& mlp, const Matrix<P>& dy, const Matrix<P>& x, const Row& row) {
    if (shared_gate_ == nullptr) return mlp.backward(dy, x, row);
    const Vector<P> dopening = dy.cwiseProduct(shared_y_).rowwise().sum();
    const Matrix<P> dz = dopening.array() * opening_.array() * (1 - opening_.array());
    return P::round(mlp.backward(P::round(opening_.asDiagonal() * dy), x, row) +
                    linear_backward(P::round(dz), x, *shared_gate_));
  }

  Router<P> router_;
  std::vector<Weight<P>>&w_gate_up_, &w_down_;
  std::optional<Mlp<P>> shared_;
  Weight<P>* shared_gate_;
  Matrix<P> w_, shared_y_;
  Vector<P> opening_;
  std::vector<Expert> experts_;
};

}  // namespace parity::reference
