#include "harness/bisect/commit_tester.h"

#include <fmt/core.h>

#include "harness/bisect/git.h"
#include "harness/candidates/recorded_run.h"
#include "scenarios/scenario_writer.h"

namespace parity {
namespace {

// Another version may name the case in another way.
std::optional<Path> folder_of_only_case(const Path& out) {
  std::error_code absent;
  const std::filesystem::directory_iterator first(out / "cases", absent);
  if (first == std::filesystem::directory_iterator() || traces_in(*first).empty())
    return std::nullopt;
  return first->path();
}

}  // namespace

CaseResult CommitTester::test(const Selection& selection, const Path& folder) {
  const Path log = folder / "build.log";
  if (const auto fate = recipe_.build ? execute({"sh", "-c", *recipe_.build}, log) : std::nullopt) {
    throw InputError(
        {{"--build"}, fmt::format("it {}: {}", *fate, last_lines(log, 3)), "check the command"});
  }
  make_folder(Path(source_.path).parent_path());
  const Scenario scenario = choose_cases({read_scenario(source_)}, selection).front().scenario;
  ScenarioRunner runner(scenario, context_, folder / "seed");
  std::optional<CaseResult> worst;
  for (const Case& one : scenario.cases) {
    if (one.skipped) continue;
    CaseResult result = scenario.trainer
                            ? runner.run(one, folder / one.name, {}, one.layout.exact)
                            : run_built_engine(scenario, one, runner, folder / one.name);
    if (one.layout.exact) hold_to_first_bits(result);
    if (result.verdict() == Verdict::fail) return result;
    if (!worst || worst->verdict() == Verdict::pass) worst = std::move(result);
  }
  if (!worst) throw InputError({source_.path, "every chosen case is impossible", "choose another"});
  return *worst;
}

void CommitTester::hold_to_first_bits(CaseResult& result) {
  if (!result.traces) return;
  if (const auto known = baselines_.find(result.name); known != baselines_.end()) {
    known->second.enforce(result, *result.traces);
  } else if (result.verdict() == Verdict::pass) {
    baselines_.try_emplace(result.name, result, *result.traces, "the commit given as --good");
  }
}

// Gives how it ended, unless that was well.
std::optional<std::string> CommitTester::execute(std::vector<std::string> arguments,
                                                 const Path& log) const {
  arguments.insert(arguments.begin(), {own_program(), std::string(kReapCommand)});
  ChildProcess process(in_checkout(worktree_, std::move(arguments), log));
  process.wait(std::chrono::years(1));
  return process.succeeded() ? std::nullopt : std::optional(process.fate());
}

// The commit's program only records. Its verdict is not read, since its rules may be broken too.
CaseResult CommitTester::run_built_engine(const Scenario& scenario, const Case& one,
                                          ScenarioRunner& runner, const Path& folder) const {
  const Path binary = worktree_ / recipe_.binary;
  if (!std::filesystem::is_regular_file(binary)) {
    throw InputError({recipe_.binary.string(), "the worktree has no such program",
                      "give --build a command that makes it, or name it with --binary"});
  }
  make_folder(folder);
  const Path file = folder / "scenario.toml";
  const Path log = folder / "output.log";
  write_atomically(file, [&](std::ostream& out) { out << write_scenario(scenario, one); });
  std::vector<std::string> arguments{binary, "run", file, "--keep-traces", "--out", folder};
  for (const Fault& fault : context_.options.faults)
    arguments.insert(arguments.end(), {"--inject", fault.text});
  const auto fate = execute(arguments, log);

  CaseResult result{.traces = folder_of_only_case(folder)};
  try {
    if (result.traces) {
      const Claim claim{one, precision_of(one.layout.dtype), scenario.checked_steps.value()};
      judge_by_reference(RecordedRun(*result.traces, {}).run(), claim, runner.oracle(), result);
    } else {
      result.error = fmt::format("{} {}, and left no trace", recipe_.binary.string(),
                                 fate.value_or("ended well"));
    }
  } catch (const InputError& damaged) {
    result.error = in_one_line(damaged);
  }
  if (result.error) result.output = last_lines(log, 5);
  conclude(result, one.layout);
  runner.label(one, result);
  return result;
}

}  // namespace parity
