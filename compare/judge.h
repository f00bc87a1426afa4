#pragma once

#include "compare/expected.h"
#include "compare/result.h"

namespace parity {

struct JudgeOptions {
  std::vector<Finding> known;  // from elsewhere; each leads the findings of its step
  std::function<void()> after_each_step = [] {};  // of those that Expected::steps() gives
};

// Applies every rule to a run, and fills in the result's curves, digest, steps and judgement. Of a
// run that did not reach its end, the finished steps are judged.
void judge(const Run& run, Expected& expected, CaseResult& result, JudgeOptions options = {});

}  // namespace parity
