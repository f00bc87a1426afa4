#pragma once

#include "compare/tensor_rules.h"

namespace parity {

// The rules that look at a step's weight gradients together, or at their bits.
class GradientRules {
 public:
  // `terms`: how many microbatches, over all ranks, are summed into each gradient.
  GradientRules(int step, Index terms, Judgement& judgement)
      : step_(step), terms_(terms), judgement_(judgement) {}

  // Reports a gradient that was summed in bf16, and takes it into the other two rules.
  void add(const Assembled& c, const Target& target);

  // A common factor, which in bf16 can be too small to show in any one gradient.
  void judge_scale();

  // The reported norm against that of the gradients added.
  void judge_norm(double reported, Dtype working);

 private:
  void judge_bf16_share(const Assembled& c, const Target& target);

  int step_;
  Index terms_;
  Judgement& judgement_;
  std::vector<double> factors_;  // ⟨c, r⟩ / ⟨r, r⟩
  std::vector<double> noises_;
  double squares_ = 0;
  double scale_noise_squares_ = 0;
};

}  // namespace parity
