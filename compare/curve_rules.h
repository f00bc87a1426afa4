#pragma once

#include <span>

#include "compare/judgement.h"
#include "trace/reader.h"

namespace parity {

inline constexpr double kSigmas = 8;
inline constexpr Index kPooledNeighbours = 10;  // on each side

// A relative limit beyond this means nothing.
constexpr double widest_limit(Metric metric) { return metric == Metric::grad_norm ? 0.5 : 0.05; }

// The curves of the reference running freely, and how far round-off may take a run from them.
// It depends on the workload and the dtype alone, so all layouts share it.
struct CurveBand {
  Curves reference;
  // Relative. Infinite once drift has made it too wide to mean anything, and absent from where the
  // reference is not finite itself.
  Curves limit;
};

// `jittered` are runs of the reference in the working precision, each with its own round-off.
CurveBand calibrate_curves(const Curves& reference, std::span<const Curves> jittered,
                           Dtype working);

// What the ranks of a run have logged.
class LoggedCurves {
 public:
  explicit LoggedCurves(const Trace& trace);

  // The lowest rank's values.
  const Curves& curves() const { return curves_; }

  // How many ranks have logged this value.
  int ranks(Metric metric, int step) const;

  // The value, or nothing after a finding. All ranks must have logged the same bits.
  std::optional<double> value(Metric metric, int step, Judgement& judgement) const;

 private:
  Curves curves_;
  std::map<std::pair<Metric, int>, std::vector<LoggedValue>> logged_;
};

bool has_left_its_band(Metric metric, const Judgement& judgement);

// Fails once for each curve, where it first leaves its band.
void judge_curve(Metric metric, int step, double value, const CurveBand& band,
                 Judgement& judgement);

// Says which curves were not judged to their end.
void note_unjudged_curves(const CurveBand& band, Judgement& judgement);

}  // namespace parity
