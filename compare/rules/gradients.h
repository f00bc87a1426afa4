#pragma once

#include "compare/rules/tensor.h"

// The rules that look at a step's weight gradients together, at their bits, or at their norms.
namespace parity {

class GradientRules {
 public:
  // `terms`: how many microbatches, over all ranks, are summed into each gradient.
  GradientRules(int step, Index terms, Judgement& judgement)
      : step_(step), terms_(terms), judgement_(judgement) {}

  // Reports a gradient that was summed in bf16, and takes it into the rule below.
  void add(const Assembled& c, const Target& target);

  // A common factor, which in bf16 can be too small to show in any one gradient.
  void judge_scale();

 private:
  void judge_bf16_share(const Assembled& c, const Target& target);

  int step_;
  Index terms_;
  Judgement& judgement_;
  std::vector<double> factors_;  // ⟨c, r⟩ / ⟨r, r⟩
  std::vector<double> noises_;
  std::vector<double> biases_;
  std::optional<Pooled> pooled_;
  double slack_ = 0;
  std::string_view source_;
};

// The logged norm against that of the run's own gradients. `slack` allows for how it was summed.
void judge_own_norm(int step, double logged, double own, Precision precision, double slack,
                    Judgement& judgement);

// For a gradient whose values were not recorded.
struct NormTarget {
  double norm = 0;
  double limit = 0;       // infinite once the runs have parted: it then only must not be zero
  bool is_large = false;  // as large as a typical gradient, so that no idle expert explains a zero
};

void judge_norm(const TensorKey& key, double own, const NormTarget& target, Judgement& judgement);

}  // namespace parity
