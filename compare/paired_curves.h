#pragma once

#include "trace/logs/log.h"

namespace parity {

// One point of two curves.
struct Pair {
  double value = 0;
  double other = 0;
  double unit = 0;     // how much printing may have moved them apart
  int first_step = 0;  // of those that they are means over

  double deviation() const;
  double slack() const;  // the unit, relative
};

using Pairs = std::map<int, Pair>;  // by step

// At the steps that both logs have. Where one has means over intervals, both give such means.
Pairs pairs_of(Metric metric, const Log& log, const Log& other);

}  // namespace parity
