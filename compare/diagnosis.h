#pragma once

#include "compare/finding.h"

namespace parity {

// A number of the layout that a wrong factor may be: {"the FSDP size", 2}.
struct NamedSize {
  std::string name;
  Index size = 1;
};

// "2.000 times the reference".
std::string times(double factor, std::string_view other);

// Takes findings in the order in which data flows. Folds each consequence under its cause, adds the
// patterns that span tensors, and ends each message with its patterns. It sees the findings alone,
// and so cannot know what was planted. `are_all` is false if later ones were dropped.
void diagnose(std::vector<Finding>& findings, bool are_all, const std::vector<NamedSize>& sizes);

}  // namespace parity
