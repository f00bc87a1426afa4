#pragma once

#include "compare/judgement.h"
#include "trace/logs/log.h"
#include "trace/reader.h"

namespace parity {

// What the ranks of a run have logged.
class LoggedCurves {
 public:
  explicit LoggedCurves(const Trace& trace);

  // How many ranks have logged this value.
  int ranks(Metric metric, int step) const;

  // The value, or nothing after a finding. All ranks must have logged the same bits.
  std::optional<double> value(Metric metric, int step, Judgement& judgement) const;

 private:
  std::map<std::pair<Metric, int>, std::vector<LoggedValue>> logged_;
};

// The lowest rank's values.
Log log_of(const Trace& trace);

}  // namespace parity
