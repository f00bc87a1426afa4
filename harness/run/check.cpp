#include "harness/run/check.h"

#include <fmt/format.h>

#include "core/machine.h"
#include "harness/candidates/observed_mesh.h"
#include "harness/candidates/trainer_command.h"
#include "harness/run/memory.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

constexpr const char* kLayoutRemedy =
    "correct --layout, or leave it out to have it read from the trace";

// The trainer's own word is not taken: it may compute in less than it should.
Dtype dtype_to_check(const Scenario& scenario, const RecordedRun& run) {
  if (run.engine_case) return run.engine_case->layout.dtype;
  std::set<Dtype> listed;
  for (const Case& one : scenario.cases) listed.insert(one.layout.dtype);
  if (listed.size() == 1) return *listed.begin();
  throw InputError({run.path.string(),
                    "the scenario has several dtypes, and nothing says which this run has",
                    "give --dtype fp64, fp32 or bf16"});
}

// The mesh is the trace's. The scenario can add what no trace shows, such as microbatches.
Layout layout_of_trainer(const Scenario& scenario, const RecordedRun& run, Dtype dtype) {
  const ObservedMesh mesh(*run.trace);
  std::optional<Layout> listed;
  for (const Case& one : scenario.cases) {
    if (!one.skipped && mesh.fits(one.layout) &&
        (!listed || one.layout.microbatches < listed->microbatches))
      listed = one.layout;
  }
  if (!listed && !scenario.source.overrides.layouts.empty()) {
    reject_mesh(scenario.cases.front().layout, mesh.layout(), run.path.string(), kLayoutRemedy);
  }
  Layout layout = listed.value_or(mesh.layout());
  layout.dtype = dtype;
  return layout;
}

std::set<int> steps_with_values(const Trace& trace) {
  std::set<int> steps;
  for (const int step : trace.steps()) {
    const auto has_values = [](const auto& entry) {
      return entry.second.front().position.has_value();
    };
    if (std::ranges::any_of(trace.pieces(step), has_values)) steps.insert(step);
  }
  return steps;
}

Claim claim_of(const Scenario& scenario, const RecordedRun& run, std::optional<Precision> given,
               Judgement& judgement) {
  const Dtype dtype = given ? working_dtype(*given) : dtype_to_check(scenario, run);
  Claim claim{run.engine_case.value_or(Case()), given.value_or(precision_of(dtype))};
  Layout& layout = claim.one.layout;
  layout.dtype = dtype;
  if (run.trace)
    claim.checked_steps = scenario.checked_steps.value_or(steps_with_values(*run.trace));
  const auto has_its_mesh = [&](const Case& one) {
    return describe_mesh(one.layout) == describe_mesh(layout);
  };
  if (run.engine_case && !scenario.source.overrides.layouts.empty() &&
      std::ranges::none_of(scenario.cases, has_its_mesh))
    reject_mesh(scenario.cases.front().layout, layout, run.path.string(), kLayoutRemedy);
  if (run.engine_case) return claim;
  if (run.trace) layout = layout_of_trainer(scenario, run, dtype);
  claim.precision =
      run.admit_tf32(std::max(claim.precision, scenario.precision(layout)), judgement);
  return claim;
}

void note_limits_of_check(const Claim& claim, CaseResult& result) {
  Judgement& judgement = result.judgement;
  if (claim.one.layout.exact) {
    judgement.note(
        "its bits were not compared; parity run holds an exact case to the run on one rank");
  }
  for (const int step : result.idle_steps) {
    if (result.checked_steps.contains(step)) continue;
    judgement.doubt(
        fmt::format("step {} left a weight and its optimizer state unchanged; record that step's "
                    "values to have it judged",
                    step));
  }
  if (result.evidence == Evidence::curves)
    judgement.note("no training step has its values recorded; list some in PARITY_STEPS");
}

}  // namespace

CaseResult check_recorded_run(const Scenario& scenario, const RecordedRun& run,
                              std::optional<Precision> precision, Progress& progress) {
  const Workload& workload = scenario.workload;
  if (!run.engine_case) refuse_dropout(scenario.model_where, workload);
  CaseResult result{
      .name = run.path.string(), .layout_json = run.layout_json, .seed = workload.seed};
  const Claim claim = claim_of(scenario, run, precision, result.judgement);
  const Layout& layout = claim.one.layout;
  Scenario reference_alone = scenario;
  reference_alone.cases.clear();
  const MemoryBudget memory = budget_memory(reference_alone, std::nullopt, usable_cores(),
                                            usable_memory(), /*starts_processes=*/false);
  const SeedData seed = make_seed(workload, scenario.seed_dir);
  ThreadPool pool(usable_cores());
  Oracle oracle(workload, seed, run.engine_case ? Maker::engine : Maker::trainer, {claim.precision},
                memory, pool, progress);

  if (run.trace) {
    judge_by_reference(run.run(), claim, oracle, result,
                       run.products_outside(precision_of(layout.dtype), claim.precision));
    note_limits_of_check(claim, result);
    if (!run.engine_case) {
      result.layout_json = to_json(layout);
      leave_out_unseen_keys(layout, /*has_trace=*/true, result.judgement.coverage());
      result.judgement.note("the trace is of a run with " + describe_mesh(layout));
    }
  } else {
    judge_log(run, claim, oracle, result);
  }
  conclude(result, layout);
  return result;
}

}  // namespace parity
