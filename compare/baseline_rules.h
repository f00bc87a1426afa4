#pragma once

#include <stdexcept>

#include "compare/assembly.h"

namespace parity {

// A run of any model, to judge other runs by.
struct TraceBaseline {
  const Trace& trace;
  const Trace* noise = nullptr;  // the baseline again, in a wider dtype
  Dtype working = Dtype::fp32;
  bool bitwise = false;
};

// The baseline or the noise run is at fault itself.
struct UnsoundTrace : std::runtime_error {
  UnsoundTrace(const Trace& unsound, const std::string& fault)
      : std::runtime_error(fault), trace(&unsound) {}

  const Trace* trace;
};

// With no reference to restart, values can be compared only at steps that both runs start with
// equal bits. Gives those steps. Shapes, replicas, calls and the continuity of state are judged at
// every step. Throws UnsoundTrace.
std::set<int> judge_tensors(const Trace& run, const TraceBaseline& baseline, Judgement& judgement);

}  // namespace parity
