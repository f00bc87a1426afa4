#include "harness/commands.h"

#include <fmt/core.h>

#include "core/machine.h"
#include "core/text.h"
#include "harness/matrix.h"
#include "harness/memory.h"
#include "harness/processes/joined_job.h"
#include "harness/processes/own_processes.h"
#include "harness/recorded_runs.h"
#include "reports/json.h"
#include "reports/terminal.h"
#include "scenarios/seed_folder.h"

namespace parity::command {
namespace {

class ResultFile {
 public:
  // Whatever happens from here on, an earlier run's verdict must not be taken for this one's.
  explicit ResultFile(const Arguments& arguments)
      : arguments_(arguments), path_(Path(arguments.out) / "result.json") {
    std::error_code absent;
    if (is_result(path_)) std::filesystem::remove(path_, absent);
  }

  void require_free() const {
    std::error_code absent;
    if (!std::filesystem::exists(path_, absent)) return;
    throw InputError({path_.string(),
                      "this file exists, and parity did not write it or cannot remove it",
                      "choose another folder with --out, or move the file away"});
  }

  int publish(const RunResult& result) const {
    require_free();
    make_folder(arguments_.out);
    const std::string json = to_json(result);
    fmt::print("{}", arguments_.json ? json : fmt::format("\n{}", to_text(result)));
    write_atomically(path_, [&](std::ostream& file) { file << json; });
    return exit_status(result.verdict());
  }

 private:
  const Arguments& arguments_;
  Path path_;
};

int judge(const Arguments& arguments, const Recruit& recruit) {
  const ResultFile file(arguments);
  Workforce& workforce = recruit();
  file.require_free();

  MatrixOptions options{arguments.out, usable_cores(), arguments.jobs, arguments.keep_traces};
  options.log_options = arguments.log_options;
  options.progress = [](const std::string& line) { fmt::print(stderr, "{}\n", line); };
  for (const std::string& fault : arguments.faults) options.faults.push_back(parse_fault(fault));
  std::vector<Scenario> scenarios;
  for (const std::string& path : arguments.scenarios)
    scenarios.push_back(read_scenario(path, arguments.overrides));
  make_folder(options.out);
  return file.publish(run_matrix(scenarios, options, workforce));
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
  const auto launcher = find_launcher();
  // One process may start others, except that mpirun refuses to run under itself.
  if (!launcher || (launcher->processes == 1 && launcher->mpi != Launcher::Mpi::present)) {
    OwnProcesses workforce(arguments.timeout);
    return judge(arguments, [&]() -> Workforce& { return workforce; });
  }
  return take_part_in_job(*launcher, arguments.out, arguments.timeout, [&](const Recruit& recruit) {
    return report_errors(arguments, [&] { return judge(arguments, recruit); });
  });
}

int seed(const Arguments& arguments) {
  const Scenario scenario = read_scenario(arguments.scenarios.front(), arguments.overrides);
  require_memory_for_seed(scenario, usable_memory());
  write_seed_of(scenario, make_seed(scenario.workload, scenario.seed_dir), arguments.out,
                "--out " + arguments.out);
  fmt::print("wrote the seed to {}\n", printable(arguments.out));
  return 0;
}

int check(const Arguments& arguments) {
  const ResultFile file(arguments);
  file.require_free();
  const Scenario scenario = read_scenario(arguments.scenarios.front(), arguments.overrides);
  const Recording run(arguments.recordings.front(), arguments.log_options);
  return file.publish(check_recording(scenario, run, dtype_of(arguments)));
}

int compare(const Arguments& arguments) {
  const ResultFile file(arguments);
  file.require_free();
  Comparison comparison{
      {arguments.baseline, arguments.log_options}, {}, dtype_of(arguments), arguments.bitwise};
  if (arguments.noise) comparison.noise.emplace(*arguments.noise, arguments.log_options);
  std::vector<Recording> runs;
  for (const std::string& path : arguments.recordings)
    runs.emplace_back(path, options_of_runs(arguments));
  return file.publish(compare_recordings(comparison, runs));
}

int show(const Arguments& arguments) {
  const Log log = Recording(arguments.recordings.front(), arguments.log_options).log;
  fmt::print("{}", arguments.json ? to_json(log.format, log.curves, log.notes)
                                  : to_text(log.format, log.curves, log.notes));
  return 0;
}

}  // namespace parity::command
