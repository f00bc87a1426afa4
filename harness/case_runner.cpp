#include "harness/case_runner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include <fmt/core.h>

#include "compare/same_bits.h"
#include "core/error.h"
#include "core/hash.h"
#include "harness/case_folder.h"
#include "harness/judge.h"
#include "harness/recording.h"
#include "kernels/limbs.h"

namespace parity {
namespace {

using Files = std::set<Path>;  // that a case has written

Ending run_and_note_files(const Attempt& attempt, const Means& means, Files& files) {
  make_folder(attempt.folder);
  Ending ending = run_engine(attempt, means.pool, means.workforce);
  files.insert(ending.traces.begin(), ending.traces.end());
  files.insert(ending.checkpoint.begin(), ending.checkpoint.end());
  return ending;
}

// In an unchanged layout, a checkpoint must leave no mark at all.
void compare_with_uninterrupted(const Attempt& attempt, const Trace& resumed, const Means& means,
                                Files& files, CaseResult& result) {
  Case straight = attempt.one;
  straight.resume.reset();
  const Ending ending = run_and_note_files({attempt.scenario,
                                            attempt.seed,
                                            straight,
                                            {},
                                            attempt.faults,
                                            uninterrupted_in(attempt.folder),
                                            attempt.interleaving},
                                           means, files);
  if (ending.error) {
    result.error = "the uninterrupted run: " + *ending.error;
  } else if (auto difference =
                 first_difference(resumed, Trace(ending.traces), "the uninterrupted run")) {
    result.judgement.fail(*std::move(difference));
  }
}

CaseResult run_and_judge_engine(const Attempt& attempt, const Means& means, Files& files) {
  CaseResult result{.checked_steps = attempt.checked_steps};
  const Ending ending = run_and_note_files(attempt, means, files);
  result.error = ending.error;
  if (!ending.traces_are_sound) return result;
  const Trace trace(ending.traces);
  judge_trace(trace, Candidate(attempt.one), means.oracle, result);
  for (const std::string& note : ending.seen.notes) result.judgement.note(note);
  const auto& resume = attempt.one.resume;
  if (resume && resume->layout == attempt.one.layout && !result.error &&
      result.verdict() != Verdict::fail) {
    compare_with_uninterrupted(attempt, trace, means, files, result);
  }

  // Else a mistyped site would look like a fault that was missed.
  for (std::size_t i = 0; i < attempt.faults.size() && !result.error; ++i) {
    if (!ending.seen.struck[i]) result.error = attempt.faults[i].why_harmless();
  }
  return result;
}

// Runs the case again, and says where that first differs. It is not judged: equal bits need not be.
void compare_with_repeat(Attempt again, int n, const Means& means, Files& files,
                         CaseResult& result) {
  const Path first_folder = std::exchange(again.folder, repeat_in(again.folder));
  std::string name = fmt::format("run {} of the trainer", n + 1);
  CaseResult repeated;
  if (again.scenario.trainer) {
    repeated = run_trainer(again, means.trainer, means.oracle, files);
  } else {
    again.interleaving = again.interleaving.value_or(again.scenario.workload.seed) + n;
    name = fmt::format("the run that --interleaving {} replays", *again.interleaving);
    repeated.error = run_and_note_files(again, means, files).error;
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
  return Standard::kNever;
}

// Each exact case is held to the same run on one rank, whichever others a shard or a filter
// chooses.
void compare_with_one_rank(const Attempt& attempt, const Means& means, CaseResult& result) {
  const Case alone{.layout = on_one_rank(attempt.scenario, attempt.one.layout)};
  std::uint64_t key = hash_more(0, name_of(alone.layout));
  for (const int step : attempt.checked_steps) key = hash_more(key, step);

  const auto standard = means.standards.get(key, [&] {
    const ScratchFolder folder(one_rank_in(attempt.folder));
    const Attempt run{attempt.scenario,      attempt.seed, alone,
                      attempt.checked_steps, {},           folder.path()};
    Files files;
    return Standard(run.scenario.trainer
                        ? run_trainer(run, means.trainer, means.oracle, files)
                        : CaseResult{.error = run_and_note_files(run, means, files).error},
                    folder.path(), "the exact run on one rank");
  });
  standard->enforce(
      result, attempt.folder,
      attempt.scenario.trainer ? Standard::kNever : first_step_past_limbs(result.curves));
}

bool is_indeterminate(const CaseResult& result) {
  const auto& findings = result.judgement.findings();
  return !findings.empty() && findings.back().subject.check == Check::determinism;
}

CaseResult run_and_judge(const Attempt& attempt, const Means& means, Files& files) {
  CaseResult result = attempt.scenario.trainer
                          ? run_trainer(attempt, means.trainer, means.oracle, files)
                          : run_and_judge_engine(attempt, means, files);
  if (attempt.one.layout.exact && !result.error) compare_with_one_rank(attempt, means, result);
  for (int n = 1; n < means.repeat && !result.error && !is_indeterminate(result); ++n) {
    compare_with_repeat(attempt, n, means, files, result);
  }
  if (means.repeat > 1 && result.verdict() == Verdict::pass) {
    result.judgement.note(fmt::format("{} runs gave the same {}", means.repeat,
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

CaseResult run_until_explained(Attempt& attempt, const Means& means, Files& files) {
  CaseResult first = run_and_judge(attempt, means, files);
  if (first.evidence == Evidence::curves) return first;
  attempt.checked_steps.merge(steps_to_explain(first));
  if (attempt.checked_steps == first.checked_steps) return first;

  CaseResult second = run_and_judge(attempt, means, files);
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

CaseResult run_case(Attempt attempt, const Means& means, bool keep_traces) {
  const auto start = std::chrono::steady_clock::now();
  CaseResult result;
  Files files;
  try {
    result = run_until_explained(attempt, means, files);
  } catch (const std::exception& error) {
    result.error = in_one_line(error);
  }
  conclude(result, attempt.one.layout);

  if (result.verdict() == Verdict::pass && !keep_traces) {
    std::error_code not_empty;
    for (const Path& file : files) {
      std::filesystem::remove(file, not_empty);
      std::filesystem::remove(file.parent_path(), not_empty);
    }
    std::filesystem::remove(attempt.folder, not_empty);
  } else if (!files.empty() || attempt.scenario.trainer) {
    result.traces = attempt.folder;
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace parity
