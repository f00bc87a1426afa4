#include "harness/run/case_runner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include <fmt/core.h>

#include "compare/logged_curves.h"
#include "compare/same_bits.h"
#include "core/error.h"
#include "core/hash.h"
#include "harness/candidates/recorded_run.h"
#include "harness/ranks/case_folder.h"
#include "harness/run/second_look.h"
#include "kernels/limbs.h"

namespace parity {
namespace {

using Files = std::set<Path>;  // that a case has written

bool is_judged_by_log(const RunSpec& spec) {
  return spec.scenario.trainer && spec.scenario.trainer->log;
}

RunOutput run_and_note_files(const RunSpec& spec, const CaseContext& context, Files& files) {
  make_folder(spec.folder);
  RunOutput output = run_engine(spec, context.pool, context.workers, context.oracle.progress());
  files.insert(output.traces.begin(), output.traces.end());
  files.insert(output.checkpoint.begin(), output.checkpoint.end());
  return output;
}

// In an unchanged layout, a checkpoint must leave no mark at all.
void compare_with_uninterrupted(const RunSpec& spec, const Run& resumed, const CaseContext& context,
                                Files& files, CaseResult& result) {
  Case straight = spec.one;
  straight.resume.reset();
  const RunOutput output = run_and_note_files({spec.scenario,
                                               spec.seed,
                                               straight,
                                               {},
                                               spec.faults,
                                               uninterrupted_in(spec.folder),
                                               spec.interleaving},
                                              context, files);
  if (output.error) {
    result.error = "the uninterrupted run: " + *output.error;
  } else if (auto difference =
                 first_difference(resumed, RecordedRun(uninterrupted_in(spec.folder), {}).run(),
                                  "the uninterrupted run")) {
    result.judgement.fail(*std::move(difference));
  }
}

CaseResult run_and_judge_engine(const RunSpec& spec, const CaseContext& context, Files& files) {
  CaseResult result;
  const RunOutput output = run_and_note_files(spec, context, files);
  result.error = output.error;
  if (!output.traces_are_sound) return result;
  const Trace trace(output.traces);
  const Log log = log_of(trace);
  judge_by_reference({log, &trace},
                     {spec.one, precision_of(spec.one.layout.dtype), spec.checked_steps},
                     context.oracle, result);
  for (const std::string& note : output.seen.notes) result.judgement.note(note);
  const auto& resume = spec.one.resume;
  if (resume && resume->layout == spec.one.layout && !result.error &&
      result.verdict() != Verdict::fail) {
    compare_with_uninterrupted(spec, {log, &trace}, context, files, result);
  }

  // Else a mistyped site would look like a fault that was missed.
  for (std::size_t i = 0; i < spec.faults.size() && !result.error; ++i) {
    if (!output.seen.struck[i]) result.error = spec.faults[i].why_harmless();
  }
  return result;
}

// Runs the case again, and says where that first differs. It is not judged: equal bits need not be.
void compare_with_repeat(RunSpec again, int n, const CaseContext& context, Files& files,
                         CaseResult& result) {
  const Path first_folder = std::exchange(again.folder, repeat_in(again.folder));
  std::string name = fmt::format("run {} of the trainer", n + 1);
  CaseResult repeated;
  if (again.scenario.trainer) {
    repeated = run_trainer(again, context.trainer, context.oracle, files);
  } else {
    again.interleaving = again.interleaving.value_or(again.scenario.workload.seed) + n;
    name = fmt::format("the run that --interleaving {} replays", *again.interleaving);
    repeated.error = run_and_note_files(again, context, files).error;
  }
  if (repeated.error) {
    result.error = fmt::format("{}: {}", name, *repeated.error);
    result.output = repeated.output;
    return;
  }
  const auto difference =
      is_judged_by_log(again)
          ? first_difference({{.curves = result.curves}}, {{.curves = repeated.curves}}, name)
          : first_difference(RecordedRun(first_folder, {}).run(),
                             RecordedRun(again.folder, {}).run(), name);
  if (difference) result.judgement.fail(*difference);
}

// The first step whose squared gradient norm is too large for our limbs to sum in any order.
int first_step_past_limbs(const Curves& curves) {
  for (const auto& [step, norm] : curves[Metric::grad_norm]) {
    if (norm * norm >= limbs::kMostMagnitude) return step;
  }
  return BitwiseBaseline::kNever;
}

// Each exact case is held to the same run on one rank, whichever others a shard or a filter
// chooses.
void compare_with_one_rank(const RunSpec& spec, const CaseContext& context, CaseResult& result) {
  const Case alone{.layout = on_one_rank(spec.scenario, spec.one.layout)};
  std::uint64_t key = hash_more(0, name_of(alone.layout));
  for (const int step : spec.checked_steps) key = hash_more(key, step);

  const auto baseline = context.baselines.get(key, [&] {
    const ScratchFolder folder(one_rank_in(spec.folder));
    const RunSpec run{spec.scenario, spec.seed, alone, spec.checked_steps, {}, folder.path()};
    Files files;
    return BitwiseBaseline(run.scenario.trainer
                               ? run_trainer(run, context.trainer, context.oracle, files)
                               : CaseResult{.error = run_and_note_files(run, context, files).error},
                           folder.path(), "the exact run on one rank");
  });
  baseline->enforce(
      result, spec.folder,
      spec.scenario.trainer ? BitwiseBaseline::kNever : first_step_past_limbs(result.curves));
}

CaseResult run_and_judge(const RunSpec& spec, const CaseContext& context, Files& files) {
  CaseResult result = spec.scenario.trainer
                          ? run_trainer(spec, context.trainer, context.oracle, files)
                          : run_and_judge_engine(spec, context, files);
  if (spec.one.layout.exact && !result.error) compare_with_one_rank(spec, context, result);
  for (int n = 1; n < context.repeat && !result.error && !result.judgement.has(Check::determinism);
       ++n) {
    compare_with_repeat(spec, n, context, files, result);
  }
  if (context.repeat > 1 && result.verdict() == Verdict::pass) {
    result.judgement.note(fmt::format("{} runs gave the same {}", context.repeat,
                                      is_judged_by_log(spec) ? "log" : "bits"));
  }
  return result;
}

Disk disk_of(const RunSpec& spec) {
  std::uintmax_t bytes = 0;
  for (const Path& file : traces_in(spec.folder)) bytes += std::filesystem::file_size(file);
  return {.per_checked_step = bytes / spec.checked_steps.size(),
          .free = std::filesystem::space(spec.folder).available};
}

CaseResult run_until_explained(RunSpec& spec, const CaseContext& context, Files& files) {
  CaseResult result = run_and_judge(spec, context, files);
  while (!is_judged_by_log(spec)) {
    const std::set<int> steps = steps_to_explain(result, spec.checked_steps);
    if (steps == spec.checked_steps) break;
    if (needs_proof(result, spec.checked_steps) &&
        doubt_without_room(std::ssize(steps), disk_of(spec), result))
      break;
    spec.checked_steps = steps;

    CaseResult next = run_and_judge(spec, context, files);
    if (next.verdict() != Verdict::fail) {
      if (next.error && result.verdict() == Verdict::fail) break;
      if (const auto fault = next.error ? std::nullopt : fault_that_went_away(result, next)) {
        if (!result.judgement.has(Check::determinism)) result.judgement.fail(*fault);
        break;
      }
      if (const auto& doubt = result.judgement.doubted()) next.judgement.doubt(*doubt);
    }
    result = std::move(next);
  }
  return result;
}

}  // namespace

Layout on_one_rank(const Scenario& scenario, const Layout& exact) {
  Layout alone{.exact = true, .dtype = exact.dtype};
  // Another trainer's devices need not agree.
  if (scenario.trainer) alone.device = exact.device;
  return alone;
}

CaseResult run_case(RunSpec spec, const CaseContext& context, bool keep_traces) {
  const auto start = std::chrono::steady_clock::now();
  CaseResult result;
  Files files;
  try {
    result = run_until_explained(spec, context, files);
  } catch (const std::exception& error) {
    result.error = in_one_line(error);
  }
  conclude(result, spec.one.layout);

  if (result.verdict() == Verdict::pass && !keep_traces) {
    std::error_code not_empty;
    for (const Path& file : files) {
      std::filesystem::remove(file, not_empty);
      std::filesystem::remove(file.parent_path(), not_empty);
    }
    std::filesystem::remove(spec.folder, not_empty);
  } else if (!files.empty() || spec.scenario.trainer) {
    result.traces = spec.folder;
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace parity
