#include "harness/cli/commands.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/machine.h"
#include "core/process_reaper.h"
#include "core/text.h"
#include "harness/bisect/history.h"
#include "harness/bisect/shrink.h"
#include "harness/cli/doctor.h"
#include "harness/cli/init.h"
#include "harness/mutate/mutate.h"
#include "harness/processes/joined_job.h"
#include "harness/processes/own_processes.h"
#include "harness/results/merge.h"
#include "harness/results/provenance.h"
#include "harness/results/result_folder.h"
#include "harness/run/matrix.h"
#include "harness/run/recorded_runs.h"
#include "harness/run/shipped_suites.h"
#include "reports/json.h"
#include "reports/terminal.h"
#include "scenarios/seed_folder.h"

namespace parity::command {
namespace {

// For a command that makes a result of its own.
ResultFolder fresh_folder(const Arguments& arguments) {
  ResultFolder folder(arguments.out);
  folder.withdraw();
  folder.require_free();
  return folder;
}

// The verdict is printed even if the files cannot be written.
int publish(const Arguments& arguments, const ResultFolder& folder, const RunResult& result) {
  if (!arguments.json) fmt::print("\n{}", to_text(result, Palette(stdout)));
  const std::string json = folder.publish(result);
  if (arguments.json) fmt::print("{}", json);
  return exit_status(result.verdict());
}

std::vector<Scenario> read_scenarios(const Arguments& arguments) {
  std::vector<Scenario> scenarios;
  for (const std::string& path : arguments.scenarios)
    scenarios.push_back(read_scenario(find_scenario(path), arguments.overrides));
  return scenarios;
}

Selection selection_of(const Arguments& arguments) {
  return {arguments.filters,
          arguments.shard ? std::optional(parse_shard(*arguments.shard)) : std::nullopt};
}

RunOptions run_options_of(const Arguments& arguments) {
  return {arguments.out,
          usable_cores(),
          arguments.jobs,
          arguments.keep_traces,
          parse_faults(arguments.faults),
          arguments.repeat,
          arguments.interleaving,
          arguments.log_options};
}

// Says what made the result, and of what.
RunResult stamped(RunResult result, std::string command, const Arguments& arguments,
                  const std::vector<Scenario>& scenarios) {
  const LogOptions& logs = arguments.log_options;
  const std::vector<std::string> options{
      fmt::format("{}", fmt::join(arguments.faults, " ")),
      fmt::format("{}", fmt::join(arguments.filters, " ")),
      fmt::format("{} {} {} {}", arguments.repeat, fmt::join(logs.columns, " "),
                  logs.first_step.value_or(1), logs.decimal.value_or(' ')),
      arguments.interleaving ? std::to_string(*arguments.interleaving) : ""};
  result.command = std::move(command);
  result.environment_json = environment_json();
  result.shard = selection_of(arguments).shard;
  for (const Scenario& scenario : scenarios) result.scenarios.push_back(mark_of(scenario, options));
  for (CaseResult& one : result.cases) {
    if (one.command.empty() && !one.skipped) one.command = arguments.typed;
  }
  return result;
}

int list_cases(const Arguments& arguments) {
  for (const Chosen& chosen : choose_cases(read_scenarios(arguments), selection_of(arguments))) {
    for (Index i = 0; i < std::ssize(chosen.numbers); ++i) {
      const auto& skipped = chosen.scenario.cases[i].skipped;
      fmt::print("{}\n", printable(chosen.name(i) + (skipped ? "  # skipped: " + *skipped : "")));
    }
  }
  return 0;
}

// A case that could not run gets another try.
std::map<std::string, CaseResult> cases_to_keep(const ResultFolder& folder,
                                                const RunResult& heading) {
  std::map<std::string, CaseResult> kept;
  const std::optional<RunResult> earlier = folder.read();
  if (!earlier) return kept;
  auto why = why_not_same_run(*earlier, heading);
  if (!why && earlier->shard != heading.shard) why = "it is of another shard";
  if (why) {
    throw InputError({{"--resume"},
                      "the result in --out does not go with this run: " + *why,
                      "leave --resume out to replace it, or choose another --out"});
  }
  for (const CaseResult& one : earlier->cases) {
    if (one.verdict() != Verdict::error) kept[one.name] = one;
  }
  return kept;
}

int run_cases(const Arguments& arguments, const Recruit& recruit) {
  ResultFolder folder(arguments.out);
  arguments.resume ? folder.withdraw_reports() : folder.withdraw();
  WorkerPool& workers = recruit();
  folder.require_free();

  const RunOptions options = run_options_of(arguments);
  const std::vector<Scenario> scenarios = read_scenarios(arguments);
  const std::vector<Chosen> chosen = choose_cases(scenarios, selection_of(arguments));
  RunResult result = stamped({}, "run", arguments, scenarios);
  for (const Chosen& part : choose_cases(scenarios, {arguments.filters}))
    result.cases_in_all_shards += std::ssize(part.numbers);
  MatrixOptions matrix{arguments.fail_fast};
  if (arguments.resume) matrix.finished = cases_to_keep(folder, result);
  for (const Chosen& part : chosen) {
    for (Index i = 0; i < std::ssize(part.numbers); ++i) {
      const auto kept = matrix.finished.find(part.name(i));
      kept == matrix.finished.end() ? result.pending.push_back(part.name(i))
                                    : result.cases.push_back(kept->second);
    }
  }
  matrix.on_start = [&] { folder.begin(result); };
  matrix.on_case = [&](const CaseResult& one) { folder.add(one); };

  Progress progress(stderr);
  RunContext context(options, workers, progress);
  RunResult judged = run_matrix(chosen, context, matrix);
  progress.finish();
  result.cases = std::move(judged.cases);
  result.pending = std::move(judged.pending);
  require_one_digest(result.cases);
  return publish(arguments, folder, result);
}

// Gives `work` a workshop, and a folder that goes afterwards, with all that it has started, also
// after Ctrl-C.
[[noreturn]] void with_scratch(const Arguments& arguments,
                               const std::function<int(RunContext&, const Path&)>& work) {
  const RunOptions options = run_options_of(arguments);
  const Path scratch = make_temporary_folder();
  const auto guarded_work = [&] {
    OwnProcesses workers(arguments.timeout);
    Progress progress(stderr);
    RunContext context(options, workers, progress);
    return work(context, scratch);
  };
  run_and_reap([&] { return report_errors(arguments, guarded_work); },
               [&] {
                 remove_worktree(scratch);
                 const ScratchFolder removed(scratch);
               });
}

std::optional<Dtype> dtype_of(const Arguments& arguments) {
  if (!arguments.dtype) return std::nullopt;
  return read_dtype({"dtype", "--dtype " + *arguments.dtype, *arguments.dtype});
}

LogOptions options_of_runs(const Arguments& arguments) {
  LogOptions options = arguments.log_options;
  const LogOptions& own = arguments.run_log_options;
  if (own.first_step) options.first_step = own.first_step;
  if (!own.columns.empty()) options.columns = own.columns;
  return options;
}

}  // namespace

int report_errors(const Arguments& arguments, const std::function<int()>& command) {
  try {
    return command();
  } catch (const InputError& error) {
    fmt::print(stderr, "{}\n", error.what());
    if (arguments.json) fmt::print("{}", to_json(error.problem()));
  } catch (const std::exception& error) {
    fmt::print(stderr, "parity: error: {}\n", printable(error.what()));
  }
  return kBadInput;
}

int run(const Arguments& arguments) {
  if (arguments.list) return list_cases(arguments);
  const auto launcher = find_launcher();
  // One process may start others, except that mpirun refuses to run under itself.
  if (!launcher || (launcher->processes == 1 && launcher->mpi != Launcher::Mpi::present)) {
    OwnProcesses workers(arguments.timeout);
    return run_cases(arguments, [&]() -> WorkerPool& { return workers; });
  }
  return take_part_in_job(*launcher, arguments.out, arguments.timeout, [&](const Recruit& recruit) {
    return report_errors(arguments, [&] { return run_cases(arguments, recruit); });
  });
}

int seed(const Arguments& arguments) {
  const Scenario scenario = read_scenarios(arguments).front();
  require_memory_for_seed(scenario, usable_memory());
  write_seed_of(scenario, make_seed(scenario.workload, scenario.seed_dir), arguments.out,
                "--out " + arguments.out);
  fmt::print("wrote the seed to {}\n", printable(arguments.out));
  return 0;
}

int check(const Arguments& arguments) {
  const ResultFolder folder = fresh_folder(arguments);
  const Scenario scenario = read_scenarios(arguments).front();
  const RecordedRun run(arguments.recordings.front(), arguments.log_options);
  return publish(
      arguments, folder,
      stamped(check_recording(scenario, run, dtype_of(arguments)), "check", arguments, {scenario}));
}

int compare(const Arguments& arguments) {
  const ResultFolder folder = fresh_folder(arguments);
  Comparison comparison{
      {arguments.baseline, arguments.log_options}, {}, dtype_of(arguments), arguments.bitwise};
  if (arguments.noise) comparison.noise.emplace(*arguments.noise, arguments.log_options);
  std::vector<RecordedRun> runs;
  for (const std::string& path : arguments.recordings)
    runs.emplace_back(path, options_of_runs(arguments));
  return publish(arguments, folder,
                 stamped(compare_recordings(comparison, runs), "compare", arguments, {}));
}

int show(const Arguments& arguments) {
  const Log log = RecordedRun(arguments.recordings.front(), arguments.log_options).log;
  fmt::print("{}", arguments.json ? to_json(log.format, log.curves, log.notes)
                                  : to_text(log.format, log.curves, log.notes));
  return 0;
}

int plan(const Arguments& arguments) {
  const ResultFolder folder = fresh_folder(arguments);
  const std::vector<Scenario> scenarios = read_scenarios(arguments);
  Progress progress(stderr);
  const RunResult result = plan_matrix(choose_cases(scenarios, selection_of(arguments)),
                                       run_options_of(arguments), progress);
  return publish(arguments, folder, stamped(result, "plan", arguments, scenarios));
}

int mutate(const Arguments& arguments) {
  const ResultFolder folder = fresh_folder(arguments);
  const Scenario scenario = read_scenarios(arguments).front();
  with_scratch(arguments, [&](RunContext& context, const Path& scratch) {
    const RunResult result =
        parity::mutate(scenario, selection_of(arguments), arguments.site, context, scratch);
    context.progress.finish();
    return publish(arguments, folder, stamped(result, "mutate", arguments, {scenario}));
  });
}

int bisect(const Arguments& arguments) {
  const ResultFolder folder = fresh_folder(arguments);
  if (!arguments.good) folder.require_free_for_minimal_scenario();
  const Scenario scenario = read_scenarios(arguments).front();
  const Selection selection = selection_of(arguments);
  with_scratch(arguments, [&](RunContext& context, const Path& scratch) {
    RunResult result;
    if (arguments.good) {
      result = bisect_history(scenario, selection, {*arguments.good, arguments.bad.value()},
                              {arguments.build, arguments.binary}, context, scratch);
    } else {
      const Shrunk shrunk =
          shrink(scenario, selection, context, folder.minimal_scenario(), scratch);
      result = shrunk.result;
      if (result.minimal) folder.write_minimal_scenario(shrunk.scenario_text);
    }
    publish(arguments, folder, stamped(result, "bisect", arguments, {scenario}));
    return result.unanswered ? kBadInput : 0;
  });
}

int report(const Arguments& arguments) {
  const ResultFolder folder(arguments.out);
  const auto is_out = [&](const Path& given) {
    std::error_code absent;
    return std::filesystem::equivalent(given, arguments.out, absent);
  };
  std::vector<Path> folders(arguments.recordings.begin(), arguments.recordings.end());
  for (Path& given : folders) {
    if (given.filename() == "result.json") given = std::filesystem::absolute(given).parent_path();
  }
  if (std::ranges::none_of(folders, is_out)) {
    folder.withdraw();
  } else if (folders.size() > 1) {
    throw InputError({"--out " + arguments.out,
                      "this holds one of the results to merge, which would be lost",
                      "choose another folder"});
  }
  std::vector<SavedResult> saved;
  for (const Path& given : folders) {
    auto result = ResultFolder(given).read();
    if (!result)
      throw InputError({given.string(), "there is no result.json here", "give the --out of a run"});
    saved.push_back({given.string(), *std::move(result)});
  }
  return publish(arguments, folder, merge(std::move(saved)));
}

int init(const Arguments& arguments) {
  write_first_scenario(arguments.new_scenario);
  fmt::print("wrote {}; run it with: parity run {}\n", printable(arguments.new_scenario),
             shell_word(arguments.new_scenario));
  return 0;
}

int doctor(const Arguments& arguments) {
  fmt::print("{}", arguments.json ? installation_json() : describe_installation());
  return 0;
}

}  // namespace parity::command
