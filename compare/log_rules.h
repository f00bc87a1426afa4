#pragma once

#include "compare/curve_rules.h"
#include "trace/logs/log.h"

// The rules for curves alone, as a log or a trace gives them. Each function is false, and has
// judged nothing, if the two sides have a loss at no common step.
namespace parity {

// Against the free-running reference.
[[nodiscard]] bool judge_log(const Log& log, const CurveBand& band, Judgement& judgement);

struct CurveBaseline {
  const Log& log;
  const Log* noise = nullptr;  // the baseline again, with other round-off
  std::optional<Dtype> dtype;
  bool bitwise = false;
};

// Against another run.
[[nodiscard]] bool judge_log(const Log& log, const CurveBaseline& baseline, Judgement& judgement);

// Says what a pass without tensors is worth.
void note_curves_alone(const Log& log, const Curves& other, Judgement& judgement);
void note_uncompared_curves(const Log& log, const Curves& other, Judgement& judgement);

}  // namespace parity
