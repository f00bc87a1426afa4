#pragma once

#include "compare/curve_band.h"
#include "compare/judgement.h"
#include "compare/paired_curves.h"

namespace parity {

// The rules for a run's curves, as a log or a trace gives them.
class CurveRules {
 public:
  CurveRules(const Log& log, const CurveBand& band, Judgement& judgement);

  // Those at which both sides have a point.
  std::set<int> steps() const;

  // Fails once for each curve, where it first leaves its band. `restarted` is the right value for
  // the run's own weights, and is given only if every step so far has passed by its tensors.
  void judge(Metric metric, int step, std::optional<double> restarted = std::nullopt);

  // After the last step: what the curves lack, and what a pass on them is worth.
  void conclude();

 private:
  void count_as_judged(int step, const Pair& pair, double limit);
  void judge_running_mean(Metric metric, int step);
  void judge_unpaired_points(Metric metric);
  void doubt_blanks(Metric metric);
  void doubt_an_early_end();
  void doubt_an_early_end_of_baseline();
  void doubt_thin_evidence();
  void doubt_holes();
  void note_what_was_not_compared();

  const Log& log_;
  const CurveBand& band_;
  Judgement& judgement_;
  std::map<Metric, Pairs> pairs_;
  std::set<Metric> failed_;
  std::map<Metric, int> first_loose_;  // the first step whose limit is too wide
  std::optional<int> last_close_;      // the last step whose loss could have shown a small fault
  std::optional<int> first_coarse_;    // the first whose loss has too few digits for that
  std::map<Metric, double> hidden_;    // by the last digit, where that is far over the limit
  bool has_parted_ = false;
};

}  // namespace parity
