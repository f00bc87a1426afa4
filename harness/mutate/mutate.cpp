#include "harness/mutate/mutate.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text.h"
#include "harness/candidates/recorded_run.h"
#include "harness/mutate/mutants.h"
#include "reports/terminal.h"
#include "scenarios/layout_constraints.h"

namespace parity {
namespace {

// Two steps reach every site, with optimizer state and a past to be stale from.
Scenario shortened(const Scenario& scenario) {
  const TrainingConfig& training = scenario.workload.training;
  int steps = std::min(training.steps, 2);
  for (const Case& one : scenario.cases) {
    if (one.resume && !one.skipped) steps = std::max(steps, one.resume->at + 1);
  }
  ScenarioSource source = scenario.source;
  std::vector<std::string>& sets = source.overrides.sets;
  sets.push_back(fmt::format("training.steps={}", steps));
  if (training.validate_every > 0) sets.push_back(fmt::format("training.validate_every={}", steps));
  sets.emplace_back("check.steps=all");
  return read_scenario(source);
}

class Mutation {
 public:
  Mutation(const Workload& workload, const Case& one, ScenarioRunner& runner, const Path& folder)
      : workload_(workload),
        case_(one),
        runner_(runner),
        folder_(folder),
        unfaulted_(runner.run(one, folder_.path() / "unfaulted", {}, true)) {
    unfaulted_.traces.reset();
    if (unfaulted_.verdict() != Verdict::pass) return;
    trace_.emplace(traces_in(folder_.path() / "unfaulted"));
    measure_round_off();
  }

  const CaseResult& unfaulted() const { return unfaulted_; }

  // Empty if the fault never struck.
  std::optional<Mutant> plant(const std::string& text, Index number) {
    const ScratchFolder folder(folder_.path() / std::to_string(number));
    const Fault fault = parse_fault(text);
    const CaseResult result = runner_.run(case_, folder.path(), {fault}, true);
    if (result.error == fault.why_harmless()) return std::nullopt;

    Mutant mutant{text, case_.name, Change::beyond, result.verdict()};
    if (!result.error)
      mutant.change = change_from(trace_.value(), Trace(traces_in(folder.path())), round_off_);
    if (const auto& findings = result.judgement.findings(); !findings.empty())
      mutant.finding = findings.front();
    return mutant;
  }

 private:
  // How far some other correct layouts are from this one.
  void measure_round_off() {
    // Several, because a few layouts can round a logged number alike by chance.
    for (Layout other : {Layout(), Layout{.microbatches = 2}, Layout{.microbatches = 4},
                         Layout{.tp = 2}, Layout{.cp = 2}, Layout{.fsdp = 2},
                         Layout{.fsdp = 2, .tp = 2}, Layout{.cp = 2, .tp = 2}}) {
      other.dtype = case_.layout.dtype;
      other.exact = case_.layout.exact;
      if (find_obstacle(other, workload_)) continue;
      const ScratchFolder folder(folder_.path() / "other");
      if (runner_.run({.layout = other}, folder.path(), {}, true).verdict() != Verdict::pass)
        continue;
      for (const auto& [key, distance] :
           distances_between(Trace(traces_in(folder.path())), trace_.value())) {
        round_off_[key] = std::max(round_off_[key], distance);
      }
    }
  }

  const Workload& workload_;
  const Case& case_;
  ScenarioRunner& runner_;
  ScratchFolder folder_;
  CaseResult unfaulted_;
  std::optional<Trace> trace_;
  Distances round_off_;
};

}  // namespace

RunResult mutate(const Scenario& scenario, const Selection& selection, const std::string& glob,
                 RunContext& context, const Path& scratch) {
  if (scenario.trainer) {
    throw InputError({scenario.source.path,
                      "faults are planted in the built-in engine, and the scenario has a [trainer]",
                      "remove the table"});
  }
  Scenario chosen = choose_cases({shortened(scenario)}, selection).front().scenario;
  std::erase_if(chosen.cases, [](const Case& one) { return one.skipped.has_value(); });
  require_runnable(chosen, context);
  std::vector<std::vector<std::string>> faults;
  Index total = 0;
  for (const Case& one : chosen.cases)
    total += std::ssize(faults.emplace_back(possible_faults(chosen.workload, one, glob)));
  if (total == 0) {
    throw InputError(
        {"--site " + glob, "no site of these cases matches", "write it like --site '*.mlp/*'"});
  }

  Progress& progress = context.progress;
  progress.say(fmt::format("planting {}, each in a run of {}", counted(total, "fault"),
                           counted(chosen.workload.training.steps, "step")));
  progress.expect(total);
  ScenarioRunner runner(chosen, context, {});
  RunResult result;
  for (std::size_t i = 0; i < chosen.cases.size(); ++i) {
    Mutation mutation(chosen.workload, chosen.cases[i], runner, scratch / "case");
    result.cases.push_back(mutation.unfaulted());
    if (mutation.unfaulted().verdict() != Verdict::pass) continue;

    std::vector<std::optional<Mutant>> mutants(faults[i].size());
    context.pool.for_each(std::ssize(mutants), runner.jobs(), [&](Index n) {
      const auto& mutant = mutants[n] = mutation.plant(faults[i][n], n);
      progress.advance(mutant ? progress_line(*mutant, progress.palette())
                              : faults[i][n] + ": never struck");
    });
    for (const auto& mutant : mutants) {
      if (mutant) result.mutants.push_back(*mutant);
    }
  }
  return result;
}

}  // namespace parity
