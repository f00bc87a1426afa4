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

bool only_curves_fail(const CaseResult& result) {
  const auto is_of_curve = [](const Finding& finding) {
    return finding.measurement && finding.measurement->rule == Rule::curve;
  };
  return result.judgement.count() > 0 &&
         std::ranges::all_of(result.judgement.findings(), is_of_curve);
}

bool has_room_for(Index checked_steps, const RunSpec& spec) {
  std::uintmax_t bytes = 0;
  for (const Path& file : traces_in(spec.folder)) bytes += std::filesystem::file_size(file);
  return bytes / spec.checked_steps.size() * checked_steps <
         std::filesystem::space(spec.folder).available / 2;
}

// A curve only says when a run went wrong. The tensors of that step and the one before say where.
// If they are right, an earlier step was wrong, or round-off alone has taken the run away.
std::set<int> steps_to_explain(const CaseResult& result, const RunSpec& spec) {
  const Judgement& judgement = result.judgement;
  if (judgement.findings().empty()) return result.idle_steps;
  const Subject& subject = judgement.findings().front().subject;
  if (subject.check == Check::determinism && subject.step > 0) return {subject.step};
  const bool names_nothing = subject.tensor.empty() && subject.site.empty();
  if (!names_nothing || subject.step < 1) return {};
  std::set<int> steps{std::max(1, subject.step - 1), subject.step};
  if (std::ranges::includes(spec.checked_steps, steps) && only_curves_fail(result) &&
      has_room_for(std::ssize(spec.checked_steps) + subject.step, spec)) {
    for (int step = 1; step < subject.step; ++step) steps.insert(step);
  }
  return steps;
}

// What `first` showed is gone in `second`, and not because more of the same run was looked at.
std::optional<Finding> fault_that_went_away(const CaseResult& first, const CaseResult& second) {
  const auto finding = [](int step, std::string_view fault) {
    return Finding{
        {Check::determinism, step},
        {fmt::format("one run {} in this step, and the next did not; the traces are the next one's",
                     fault)}};
  };
  if (first.judgement.count() > 0 && !(only_curves_fail(first) && first.digest == second.digest))
    return finding(first.judgement.findings().front().subject.step, "failed");
  for (const int step : first.idle_steps) {
    if (!second.idle_steps.contains(step))
      return finding(step, "left a weight and its optimizer state unchanged");
  }
  return std::nullopt;
}

CaseResult run_until_explained(RunSpec& spec, const CaseContext& context, Files& files) {
  CaseResult result = run_and_judge(spec, context, files);
  while (!is_judged_by_log(spec)) {
    const std::size_t before = spec.checked_steps.size();
    spec.checked_steps.merge(steps_to_explain(result, spec));
    if (spec.checked_steps.size() == before) break;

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
