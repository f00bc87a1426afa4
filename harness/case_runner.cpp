#include "harness/case_runner.h"

#include <chrono>

#include <fmt/core.h>

#include "compare/same_bits.h"
#include "core/error.h"
#include "harness/case_folder.h"
#include "harness/judge.h"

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
                                            uninterrupted_in(attempt.folder)},
                                           means, files);
  if (ending.deadlock) return result.judgement.fail(*ending.deadlock);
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
  std::vector<Finding> known;
  if (const auto& race = ending.seen.first_race) {
    known.push_back({{.check = Check::protocol, .step = race->step, .site = race->site},
                     {race->message, {race->rank}}});
  }
  const Trace trace(ending.traces);
  judge_trace(trace, Candidate(attempt.one), means.oracle, result, std::move(known));
  for (const std::string& note : ending.seen.notes) result.judgement.note(note);
  if (ending.deadlock) result.judgement.fail(*ending.deadlock);
  const auto& resume = attempt.one.resume;
  if (resume && resume->layout == attempt.one.layout && !result.error &&
      result.verdict() != Verdict::fail) {
    compare_with_uninterrupted(attempt, trace, means, files, result);
  }

  // Else a mistyped site would look like a fault that was missed.
  for (std::size_t i = 0; i < attempt.faults.size() && !result.error; ++i) {
    if (ending.seen.struck[i]) continue;
    result.error = fmt::format("the fault {} never struck: no call of this layout matches it",
                               attempt.faults[i].text);
  }
  return result;
}

CaseResult run_and_judge(const Attempt& attempt, const Means& means, Files& files) {
  return attempt.scenario.trainer ? run_trainer(attempt, means.trainer, means.oracle, files)
                                  : run_and_judge_engine(attempt, means, files);
}

// A curve only says when a run went wrong. The tensors of that step and the one before say where.
std::set<int> steps_to_explain(const CaseResult& result) {
  const Judgement& judgement = result.judgement;
  if (judgement.findings().empty()) {
    return result.suspect_step ? std::set{*result.suspect_step} : std::set<int>();
  }
  const auto& [subject, explanation, measurement] = judgement.findings().front();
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

CaseResult run_case(Attempt attempt, const Means& means, bool keep_traces) {
  const auto start = std::chrono::steady_clock::now();
  CaseResult result;
  Files files;
  try {
    result = run_until_explained(attempt, means, files);
  } catch (const std::exception& error) {
    result.error = in_one_line(error);
  }
  result.reference_curves =
      means.oracle.band(attempt.scenario.precision(attempt.one.layout)).reference;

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
