#pragma once

#include "harness/bisect/commit_tester.h"

namespace parity {

struct Revisions {
  std::string good;
  std::string bad;
};

// Finds the first commit at which a chosen case fails, in a worktree of the current repository that
// it makes in `scratch`. Throws InputError unless `good` passes and `bad` does not.
RunResult bisect_history(const Scenario& scenario, const Selection& selection,
                         const Revisions& revisions, const Recipe& recipe, RunContext& context,
                         const Path& scratch);

// Has the repository forget that worktree, if there is one.
void remove_worktree(const Path& scratch);

}  // namespace parity
