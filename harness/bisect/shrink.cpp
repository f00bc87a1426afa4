#include "harness/bisect/shrink.h"

#include <fmt/core.h>

#include "core/text.h"
#include "harness/bisect/simplifications.h"
#include "reports/terminal.h"
#include "scenarios/scenario_writer.h"

namespace parity {
namespace {

const Subject& first_subject(const CaseResult& result) {
  return result.judgement.findings().front().subject;
}

bool is_same_finding(const Subject& a, const Subject& b) {
  return a.check == b.check && a.kind == b.kind &&
         without_numbers(a.tensor) == without_numbers(b.tensor) &&
         without_numbers(a.site) == without_numbers(b.site);
}

// Every candidate is read from the text that would be written, so that file is what has failed.
class Shrinker {
 public:
  Shrinker(const Scenario& scenario, const Case& one, CaseResult failure, RunContext& context,
           const Path& file, const Path& scratch)
      : context_(context),
        scratch_(scratch),
        best_(read_scenario(ScenarioSource{file, write_scenario(scenario, one)})),
        failure_(std::move(failure)) {
    while (simplify()) {
    }
  }

  const std::string& text() const { return best_.source.text; }
  const CaseResult& failure() const { return failure_; }

  Minimal minimal() const {
    const Workload& workload = best_.workload;
    return {to_json(best_.cases.front()),
            best_.source.path,
            workload.training.steps,
            workload.model.num_hidden_layers,
            needs_,
            runs_};
  }

 private:
  bool simplify() {
    needs_.clear();
    for (const Simplification& simpler : simplifications_of(best_, first_subject(failure_).step)) {
      std::optional<Scenario> candidate = read(simpler);
      if (!candidate) continue;
      if (!would_hear_of(*candidate)) {
        if (!simpler.without.empty())
          needs_.push_back(
              fmt::format("perhaps {} (the command has no placeholder for it)", simpler.without));
        continue;
      }
      if (!passed_.contains(candidate->source.text) && still_fails(*candidate)) {
        best_ = *std::move(candidate);
        return true;
      }
      passed_.insert(candidate->source.text);
      if (!simpler.without.empty()) needs_.push_back(simpler.without);
    }
    return false;
  }

  // A trainer that does the same as before would fail against any other reference too. It may
  // always be judged on fewer steps.
  bool would_hear_of(const Scenario& candidate) const {
    if (!best_.trainer) return true;
    const Workload& before = best_.workload;
    const Workload& after = candidate.workload;
    if (after.model != before.model || after.data.packed != before.data.packed)
      return best_.trainer->takes_the_seed();
    TrainingConfig training = after.training;
    training.steps = before.training.steps;
    if (training.steps != after.training.steps &&
        training.validate_every == before.training.validate_every)
      return true;
    return best_.trainer->words_for(training, candidate.cases.front().layout) !=
           best_.trainer->words_for(before.training, best_.cases.front().layout);
  }

  // Empty if it is impossible.
  std::optional<Scenario> read(const Simplification& simpler) const {
    const std::string& path = best_.source.path;
    try {
      const Scenario changed =
          read_scenario({path, write_scenario(best_, simpler.one), {simpler.sets}});
      return read_scenario(ScenarioSource{path, write_scenario(changed, changed.cases.front())});
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  bool still_fails(const Scenario& candidate) {
    const ScratchFolder folder(scratch_ / "case");
    const Case& one = candidate.cases.front();
    CaseResult result = ScenarioRunner(candidate, context_, folder.path() / "seed")
                            .run(one, folder.path() / "run", context_.options.faults, false);
    const bool same = result.verdict() == Verdict::fail &&
                      is_same_finding(first_subject(result), first_subject(failure_));
    context_.progress.say(fmt::format("[{}] {}, {}, {}: {}", ++runs_, one.name,
                                      counted(candidate.workload.training.steps, "step"),
                                      counted(candidate.workload.model.num_hidden_layers, "layer"),
                                      same                                ? "fails alike"
                                      : result.verdict() == Verdict::fail ? "fails otherwise"
                                                                          : "does not fail"));
    if (same) failure_ = std::move(result);
    return same;
  }

  RunContext& context_;
  const Path& scratch_;
  Scenario best_;
  CaseResult failure_;
  std::set<std::string> passed_;  // the texts that did not fail alike
  std::vector<std::string> needs_;
  int runs_ = 0;
};

}  // namespace

ScenarioSource checking_every_step(ScenarioSource source) {
  source.overrides.sets.emplace_back("check.steps=all");
  return source;
}

Shrunk shrink(const Scenario& scenario, const Selection& selection, RunContext& context,
              const Path& file, const Path& scratch) {
  const RunOptions& options = context.options;
  const Scenario chosen =
      choose_cases({read_scenario(checking_every_step(scenario.source))}, selection)
          .front()
          .scenario;
  RunResult result;
  ScenarioRunner runner(chosen, context, scratch / "seed");
  for (const Case& one : chosen.cases) {
    if (one.skipped) continue;
    const CaseResult failure =
        runner.run(one, options.out / "cases" / one.name, options.faults, false);
    context.progress.say(progress_line(failure, context.progress.palette()));
    result.cases.push_back(failure);
    if (failure.verdict() != Verdict::fail) continue;

    const Shrinker shrinker(chosen, one, failure, context, file, scratch);
    result.cases = {failure, shrinker.failure()};
    result.cases.back().name += " (minimal)";
    result.cases.back().traces.reset();
    result.minimal = shrinker.minimal();
    return {result, shrinker.text()};
  }
  result.unanswered = "no case fails, so there is nothing to shrink";
  return {result};
}

}  // namespace parity
