#pragma once

#include "compare/assembly.h"

namespace parity {

// One step of clipping and AdamW, as the scenario defines it.
struct UpdateSpec {
  Dtype master = Dtype::fp32;
  int step = 1;
  double lr = 0, beta1 = 0, beta2 = 0, eps = 0, weight_decay = 0, clip_norm = 0;
  double reported_norm = 0;

  double clip_factor() const;
};

struct OptimizerState {
  Assembled weight, exp_avg, exp_avg_sq;
};

// Redoes the update from the candidate's own gradient, and checks it element by element. The
// relative error of a weight's change would not do: cancellation makes it large in correct runs.
void judge_update(const UpdateSpec& spec, const Array& gradient, const OptimizerState& before,
                  const OptimizerState& after, Judgement& judgement);

// For an optimizer whose settings are unknown: from one `start`, a weight must move as the
// baseline's did, as closely as the moments of its element agree.
void judge_like_update(Dtype master, const Array& start, const OptimizerState& baseline,
                       const OptimizerState& after, Judgement& judgement);

}  // namespace parity
