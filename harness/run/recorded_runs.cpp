#include "harness/run/recorded_runs.h"

#include <fmt/format.h>

#include "compare/baseline_rules.h"
#include "compare/log_rules.h"
#include "core/machine.h"
#include "harness/expected/judge.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

CaseResult result_of(const RecordedRun& run) {
  return {.name = run.path.string(), .layout_json = run.layout_json, .curves = run.log.curves};
}

void conclude_recorded(CaseResult& result, const RecordedRun& run) {
  if (run.engine_case) return conclude(result, run.engine_case->layout);
  result.judgement.conclude(
      {{"the number of ranks", run.trace ? run.trace->outside_ranks().value_or(1) : 1}});
}

// The trainer's own word is not taken: it may compute in less than it should.
Dtype dtype_to_check(const Scenario& scenario, const RecordedRun& run, std::optional<Dtype> given) {
  if (given) return *given;
  if (run.engine_case) return run.engine_case->layout.dtype;
  std::set<Dtype> listed;
  for (const Case& one : scenario.cases) listed.insert(one.layout.dtype);
  if (listed.size() == 1) return *listed.begin();
  throw InputError({run.path.string(),
                    "the scenario has several dtypes, and nothing says which this run has",
                    "give --dtype fp64, fp32 or bf16"});
}

Candidate candidate_of(const Scenario& scenario, const RecordedRun& run, Dtype dtype) {
  if (run.engine_case) {
    Case one = *run.engine_case;
    one.layout.dtype = dtype;
    return Candidate(one);
  }
  // Without its layout, no gradient is known to be a sum of several ranks' terms.
  const int ranks = run.trace ? run.trace->outside_ranks().value_or(1) : 1;
  Case one{.layout = {.tp = ranks, .dtype = dtype}};
  const auto fits = [&](const Case& listed) {
    return listed.layout.world() == ranks && listed.layout.dtype == dtype;
  };
  if (scenario.cases.size() == 1 && fits(scenario.cases.front()))
    one.layout = scenario.cases.front().layout;
  return {one, scenario.precision(one.layout)};
}

std::set<int> steps_with_values(const Trace& trace, const TrainingConfig& training) {
  std::set<int> steps;
  for (const int step : trace.steps()) {
    if (step < training.first_step() || step > training.steps) continue;
    const auto has_values = [](const auto& entry) {
      return entry.second.front().position.has_value();
    };
    if (std::ranges::any_of(trace.pieces(step), has_values)) steps.insert(step);
  }
  return steps;
}

void require_end(const RecordedRun& recording) {
  if (!recording.trace || recording.trace->complete()) return;
  throw InputError({recording.path.string(),
                    "this run did not reach its end, so others cannot be judged by it",
                    "record it again, and call close() on the recorder"});
}

void require_wider(const RecordedRun& noise, const RecordedRun& baseline,
                   std::optional<Dtype> dtype) {
  if (!baseline.trace || !noise.trace || !dtype || !noise.dtype || noise.dtype < dtype) return;
  throw InputError({"--noise " + noise.path.string(),
                    fmt::format("this run is in {}, which is not wider than the baseline's {}",
                                name_of(*noise.dtype), name_of(*dtype)),
                    "record the baseline again in a wider dtype; fp64 needs no --noise"});
}

void compare_tensors(const Comparison& comparison, Dtype dtype, const RecordedRun& run,
                     CaseResult& result) {
  const Trace* noise = comparison.noise ? comparison.noise->trace.get() : nullptr;
  if (!comparison.dtype && run.dtype && *run.dtype > dtype) {
    const std::string message = fmt::format("the run computes in {}, but the baseline in {}",
                                            name_of(*run.dtype), name_of(dtype));
    result.judgement.fail({Subject{Check::dtype}, {message}});
  }
  try {
    result.checked_steps =
        judge_tensors(*run.trace, {*comparison.baseline.trace, noise, dtype, comparison.bitwise},
                      result.judgement);
  } catch (const UnsoundTrace& fault) {
    const RecordedRun& blamed =
        comparison.noise && fault.trace == noise ? *comparison.noise : comparison.baseline;
    throw InputError({blamed.path.string(), fault.what(),
                      "record it again, with the same weights and PARITY_STEPS"});
  }
  if (result.checked_steps.empty() || comparison.bitwise) return;
  result.judgement.note(
      fmt::format("tensors were compared where both runs start from the same bits and recorded "
                  "values: at step {}",
                  fmt::join(result.checked_steps, ", ")));
  if (noise == nullptr && dtype != Dtype::fp64) {
    result.judgement.note(fmt::format(
        "the limits are fixed ones for {}, and uncalibrated; give --noise to measure them",
        name_of(dtype)));
  }
}

CaseResult compare_one(const Comparison& comparison, const RecordedRun& run) {
  const RecordedRun& baseline = comparison.baseline;
  const std::optional<Dtype> dtype = comparison.dtype ? comparison.dtype : baseline.dtype;
  require_numbering(run.log, run.path.string(), baseline.log.numbering);
  if (const auto& noise = comparison.noise) {
    require_wider(*noise, baseline, dtype);
    require_numbering(noise->log, noise->path.string(), baseline.log.numbering);
  }
  CaseResult result = result_of(run);
  result.reference_curves = baseline.log.curves;
  if (run.trace && baseline.trace) {
    if (!dtype && !comparison.bitwise) {
      throw InputError({baseline.path.string(), "the trace does not say which dtype it computes in",
                        "give --dtype fp64, fp32 or bf16"});
    }
    compare_tensors(comparison, dtype.value_or(Dtype::fp32), run, result);
  }
  if (run.trace && !run.trace->complete()) result.error = "the run did not reach its end";

  const Log* noise = comparison.noise ? &comparison.noise->log : nullptr;
  const bool share_steps =
      judge_log(run.log, {baseline.log, noise, dtype, comparison.bitwise}, result.judgement);
  if (!share_steps && !result.error) {
    result.error = "it has a loss at no step that the baseline has one at";
  }
  for (const std::string& note : run.log.notes) result.judgement.note(note);
  for (const std::string& note : baseline.log.notes)
    result.judgement.note("in the baseline, " + note);
  if (result.checked_steps.empty()) result.evidence = Evidence::curves;
  if (!share_steps) return result;
  if (result.checked_steps.empty())
    note_curves_alone(run.log, baseline.log.curves, result.judgement);
  note_uncompared_curves(run.log, baseline.log.curves, result.judgement);
  return result;
}

}  // namespace

RunResult check_recording(const Scenario& scenario, const RecordedRun& run,
                          std::optional<Dtype> dtype) {
  const Workload& workload = scenario.workload;
  if (!run.engine_case) refuse_dropout(scenario.model_where, workload);
  const Candidate candidate = candidate_of(scenario, run, dtype_to_check(scenario, run, dtype));
  Scenario reference_alone = scenario;
  reference_alone.cases.clear();
  const MemoryBudget memory = budget_memory(reference_alone, usable_cores(), usable_memory());
  const SeedData seed = make_seed(workload, scenario.seed_dir);
  ThreadPool pool(usable_cores());
  Oracle oracle(workload, seed, {candidate.precision}, memory, pool);

  CaseResult result = result_of(run);
  result.reference_curves = oracle.band(candidate.precision).reference;
  result.limits = oracle.band(candidate.precision).limit;
  result.seed = workload.seed;
  if (!run.trace) {
    judge_log(run.log, run.path.string(), candidate.precision, oracle, result);
    conclude_recorded(result, run);
    return {{result}};
  }
  result.checked_steps =
      scenario.checked_steps.value_or(steps_with_values(*run.trace, workload.training));
  judge_trace(*run.trace, candidate, oracle, result,
              run.products_outside(candidate.one.layout.dtype, candidate.precision));
  if (candidate.one.layout.exact) {
    result.judgement.note(
        "its bits were not compared; parity run holds an exact case to the run on one rank");
  }
  if (result.suspect_step) {
    result.judgement.doubt(
        fmt::format("step {} left a weight and its optimizer state unchanged; record that step's "
                    "values to have it judged",
                    *result.suspect_step));
  }
  if (result.checked_steps.upper_bound(0) == result.checked_steps.end() &&
      result.verdict() == Verdict::pass) {
    result.judgement.note("no training step has its values recorded; list some in PARITY_STEPS");
    result.evidence = Evidence::curves;
    note_curves_alone(run.log, result.reference_curves, result.judgement);
  }
  conclude_recorded(result, run);
  return {{result}};
}

RunResult compare_recordings(const Comparison& comparison, const std::vector<RecordedRun>& runs) {
  require_end(comparison.baseline);
  if (comparison.noise) require_end(*comparison.noise);
  RunResult result{.baseline = comparison.baseline.path.string()};
  for (const RecordedRun& run : runs) {
    const bool is_noise = comparison.noise && run.is_same_as(*comparison.noise);
    if (is_noise || run.is_same_as(comparison.baseline)) {
      throw InputError({run.path.string(),
                        fmt::format("this is the {} itself, so a pass would mean nothing",
                                    is_noise ? "noise run" : "baseline"),
                        "give another run"});
    }
    result.cases.push_back(compare_one(comparison, run));
    conclude_recorded(result.cases.back(), run);
  }
  return result;
}

}  // namespace parity
