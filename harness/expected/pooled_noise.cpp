#include "harness/expected/pooled_noise.h"

namespace parity {
namespace {

class RootMeanSquare {
 public:
  void add(double x) {
    if (!std::isfinite(x)) return;
    squares_ += x * x;
    ++count_;
  }

  void raise(double& x) const {
    if (count_ > 0) x = std::max(x, std::sqrt(squares_ / count_));
  }

 private:
  double squares_ = 0;
  int count_ = 0;
};

struct TensorNoise {
  RootMeanSquare whole, bias, alignment;
  std::vector<RootMeanSquare> rows;
};

}  // namespace

void pool_noise(PassTargets& targets, int draws, const std::function<PassTargets(int)>& draw) {
  std::map<TensorKey, TensorNoise> tensors;
  RootMeanSquare token_noise;
  RootMeanSquare loss_bias;
  RootMeanSquare median_bias;
  for (int n = 0; n < draws; ++n) {
    const PassTargets drawn = draw(n);
    token_noise.add(drawn.loss.token_noise);
    loss_bias.add(drawn.loss.bias);
    std::vector<double> biases;
    for (const auto& [key, target] : drawn.tensors) {
      if (key.kind == Kind::gradient && std::isfinite(target.bias)) biases.push_back(target.bias);
      TensorNoise& noise = tensors[key];
      noise.whole.add(target.noise);
      noise.bias.add(target.bias);
      noise.alignment.add(target.alignment);
      noise.rows.resize(target.row_noise.size());
      for (std::size_t i = 0; i < noise.rows.size(); ++i) noise.rows[i].add(target.row_noise[i]);
    }
    if (!biases.empty()) median_bias.add(median(biases));
  }

  token_noise.raise(targets.loss.token_noise);
  loss_bias.raise(targets.loss.bias);
  for (auto& [key, target] : targets.tensors) {
    const TensorNoise& noise = tensors.at(key);
    // Past the most, the rule that has just failed would not be asked again.
    const double most = std::max(target.noise, kMostNoise);
    Pooled& pooled = target.pooled.emplace();
    noise.whole.raise(pooled.noise);
    target.noise = std::min(std::max(target.noise, pooled.noise), most);
    noise.bias.raise(pooled.bias);
    median_bias.raise(pooled.median_bias);
    noise.alignment.raise(target.alignment);
    for (std::size_t i = 0; i < noise.rows.size(); ++i) noise.rows[i].raise(target.row_noise[i]);
  }
}

}  // namespace parity
