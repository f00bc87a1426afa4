#include "harness/case_runner.h"

#include <chrono>

#include <fmt/core.h>

#include "core/error.h"
#include "harness/judge.h"

namespace parity {
namespace {

CaseResult run_and_judge(const Attempt& attempt, const Means& means, std::vector<Path>& traces) {
  CaseResult result{.checked_steps = attempt.checked_steps};
  make_folder(attempt.folder);
  const Ending ending = run_engine(attempt, means.pool, means.workforce);
  traces = ending.traces;
  result.error = ending.error;
  if (!ending.traces_are_sound) return result;
  std::vector<Finding> known;
  if (const auto& race = ending.seen.first_race) {
    known.push_back({{.check = Check::protocol, .step = race->step, .site = race->site},
                     {race->message, {race->rank}}});
  }
  judge_trace(Trace(traces), attempt.one.layout, means.oracle, result, std::move(known));
  for (const std::string& note : ending.seen.notes) result.judgement.note(note);
  if (ending.deadlock) result.judgement.fail(*ending.deadlock);

  // Else a mistyped site would look like a fault that was missed.
  for (std::size_t i = 0; i < attempt.faults.size() && !result.error; ++i) {
    if (ending.seen.struck[i]) continue;
    result.error = fmt::format("the fault {} never struck: no call of this layout matches it",
                               attempt.faults[i].text);
  }
  return result;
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

CaseResult run_until_explained(Attempt& attempt, const Means& means, std::vector<Path>& traces) {
  CaseResult first = run_and_judge(attempt, means, traces);
  attempt.checked_steps.merge(steps_to_explain(first));
  if (attempt.checked_steps == first.checked_steps) return first;

  CaseResult second = run_and_judge(attempt, means, traces);
  if (second.verdict() == Verdict::fail || first.verdict() != Verdict::fail) return second;
  first.judgement.note(
      "a second run did not fail, so the fault comes and goes; its traces are kept");
  return first;
}

}  // namespace

CaseResult run_case(Attempt attempt, const Means& means, bool keep_traces) {
  const auto start = std::chrono::steady_clock::now();
  CaseResult result;
  std::vector<Path> traces;
  try {
    result = run_until_explained(attempt, means, traces);
  } catch (const std::exception& error) {
    result.error = in_one_line(error);
  }
  result.reference_curves = means.oracle.band(attempt.one.layout.dtype).reference;

  if (result.verdict() == Verdict::pass && !keep_traces) {
    std::error_code not_empty;
    for (const Path& trace : traces) std::filesystem::remove(trace, not_empty);
    std::filesystem::remove(attempt.folder, not_empty);
  } else if (!traces.empty()) {
    result.traces = attempt.folder;
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace parity
