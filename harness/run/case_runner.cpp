#include "harness/run/case_runner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include <fmt/core.h>

#include "compare/same_bits.h"
#include "core/error.h"
#include "core/hash.h"
#include "harness/candidates/recorded_run.h"
#include "harness/expected/judge.h"
#include "harness/ranks/case_folder.h"
#include "kernels/limbs.h"

namespace parity {
namespace {

using Files = std::set<Path>;  // that a case has written

RunOutput run_and_note_files(const RunSpec& spec, const CaseContext& context, Files& files) {
  make_folder(spec.folder);
  RunOutput output = run_engine(spec, context.pool, context.workers);
  files.insert(output.traces.begin(), output.traces.end());
  files.insert(output.checkpoint.begin(), output.checkpoint.end());
  return output;
}

// In an unchanged layout, a checkpoint must leave no mark at all.
void compare_with_uninterrupted(const RunSpec& spec, const Trace& resumed,
                                const CaseContext& context, Files& files, CaseResult& result) {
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
                 first_difference(resumed, Trace(output.traces), "the uninterrupted run")) {
    result.judgement.fail(*std::move(difference));
  }
}

CaseResult run_and_judge_engine(const RunSpec& spec, const CaseContext& context, Files& files) {
  CaseResult result{.checked_steps = spec.checked_steps};
  const RunOutput output = run_and_note_files(spec, context, files);
  result.error = output.error;
  if (!output.traces_are_sound) return result;
  const Trace trace(output.traces);
  judge_trace(trace, Candidate(spec.one), context.oracle, result);
  for (const std::string& note : output.seen.notes) result.judgement.note(note);
  const auto& resume = spec.one.resume;
  if (resume && resume->layout == spec.one.layout && !result.error &&
      result.verdict() != Verdict::fail) {
    compare_with_uninterrupted(spec, trace, context, files, result);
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
      result.evidence == Evidence::curves
          ? first_difference(result.curves, repeated.curves, name)
          : first_difference(Trace(traces_in(first_folder)), Trace(traces_in(again.folder)), name);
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

  const auto standard = context.baselines.get(key, [&] {
    const ScratchFolder folder(one_rank_in(spec.folder));
    const RunSpec run{spec.scenario, spec.seed, alone, spec.checked_steps, {}, folder.path()};
    Files files;
    return BitwiseBaseline(run.scenario.trainer
                               ? run_trainer(run, context.trainer, context.oracle, files)
                               : CaseResult{.error = run_and_note_files(run, context, files).error},
                           folder.path(), "the exact run on one rank");
  });
  standard->enforce(
      result, spec.folder,
      spec.scenario.trainer ? BitwiseBaseline::kNever : first_step_past_limbs(result.curves));
}

bool is_indeterminate(const CaseResult& result) {
  const auto& findings = result.judgement.findings();
  return !findings.empty() && findings.back().subject.check == Check::determinism;
}

CaseResult run_and_judge(const RunSpec& spec, const CaseContext& context, Files& files) {
  CaseResult result = spec.scenario.trainer
                          ? run_trainer(spec, context.trainer, context.oracle, files)
                          : run_and_judge_engine(spec, context, files);
  if (spec.one.layout.exact && !result.error) compare_with_one_rank(spec, context, result);
  for (int n = 1; n < context.repeat && !result.error && !is_indeterminate(result); ++n) {
    compare_with_repeat(spec, n, context, files, result);
  }
  if (context.repeat > 1 && result.verdict() == Verdict::pass) {
    result.judgement.note(fmt::format("{} runs gave the same {}", context.repeat,
                                      result.evidence == Evidence::curves ? "log" : "bits"));
  }
  return result;
}

// A curve only says when a run went wrong. The tensors of that step and the one before say where.
std::set<int> steps_to_explain(const CaseResult& result) {
  const Judgement& judgement = result.judgement;
  if (judgement.findings().empty()) {
    return result.suspect_step ? std::set{*result.suspect_step} : std::set<int>();
  }
  const Subject& subject = judgement.findings().front().subject;
  if (subject.check == Check::determinism && subject.step > 0) return {subject.step};
  const bool names_nothing = subject.tensor.empty() && subject.site.empty();
  if (!names_nothing || subject.step < 1) return {};
  return {std::max(1, subject.step - 1), subject.step};
}

CaseResult run_until_explained(RunSpec& spec, const CaseContext& context, Files& files) {
  CaseResult first = run_and_judge(spec, context, files);
  if (first.evidence == Evidence::curves) return first;
  spec.checked_steps.merge(steps_to_explain(first));
  if (spec.checked_steps == first.checked_steps) return first;

  CaseResult second = run_and_judge(spec, context, files);
  if (second.verdict() == Verdict::fail || first.verdict() != Verdict::fail) return second;
  first.judgement.note(
      "a second run did not fail, so the fault comes and goes; its traces are kept");
  return first;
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
