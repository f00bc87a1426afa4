#pragma once

#include "harness/run/scenario_runner.h"
#include "harness/run/selection.h"

namespace parity {

// How a commit is made into a candidate.
struct Recipe {
  std::optional<std::string> build;  // a shell line
  Path binary;                       // that it makes, where the candidate is the engine
};

// Builds and judges whatever commit a worktree holds.
class CommitTester {
 public:
  // The scenario's path lies in the worktree.
  CommitTester(ScenarioSource source, Recipe recipe, Path worktree, RunContext& context)
      : source_(std::move(source)),
        recipe_(std::move(recipe)),
        worktree_(std::move(worktree)),
        context_(context) {}

  // The first chosen case that fails, else the first that does not pass, else any. Its files go
  // into `folder`, which is empty. Throws InputError if the commit cannot be tested at all.
  // An exact case must keep the bits that it had when it first passed.
  CaseResult test(const Selection& selection, const Path& folder);

 private:
  std::optional<std::string> execute(std::vector<std::string> arguments, const Path& log) const;
  void hold_to_first_bits(CaseResult& result);
  CaseResult run_built_engine(const Scenario& scenario, const Case& one, ScenarioRunner& runner,
                              const Path& folder) const;

  ScenarioSource source_;
  Recipe recipe_;
  Path worktree_;
  RunContext& context_;
  std::map<std::string, BitwiseBaseline> baselines_;  // by case
};

}  // namespace parity
