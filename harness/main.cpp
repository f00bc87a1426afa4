#include <cstdio>

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <malloc.h>

#include "core/machine.h"
#include "core/text.h"
#include "harness/matrix.h"
#include "harness/memory.h"
#include "harness/processes/joined_job.h"
#include "harness/processes/own_processes.h"
#include "reports/json.h"
#include "reports/terminal.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

constexpr int kBadInput = 2;

struct Arguments {
  std::vector<std::string> scenarios;
  Overrides overrides;
  std::string out = "parity-out";
  std::vector<std::string> faults;
  int jobs = usable_cores();
  double timeout = 60;
  bool keep_traces = false;
  bool json = false;
};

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

int judge(const Arguments& arguments, const Recruit& recruit) {
  const Path result_file = Path(arguments.out) / "result.json";
  // Whatever happens from here on, an earlier run's verdict must not be taken for this one's.
  std::error_code absent;
  if (is_result(result_file)) std::filesystem::remove(result_file, absent);
  Workforce& workforce = recruit();
  if (std::filesystem::exists(result_file, absent)) {
    throw InputError({result_file.string(),
                      "this file exists, and parity did not write it or cannot remove it",
                      "choose another folder with --out, or move the file away"});
  }

  MatrixOptions options{arguments.out, usable_cores(), arguments.jobs, arguments.keep_traces};
  options.progress = [](const std::string& line) { fmt::print(stderr, "{}\n", line); };
  for (const std::string& fault : arguments.faults) options.faults.push_back(parse_fault(fault));
  std::vector<Scenario> scenarios;
  for (const std::string& path : arguments.scenarios) {
    scenarios.push_back(read_scenario(path, arguments.overrides));
  }

  make_folder(options.out);
  const RunResult result = run_matrix(scenarios, options, workforce);
  const std::string json = to_json(result);
  fmt::print("{}", arguments.json ? json : "\n" + to_text(result));
  write_atomically(result_file, [&](std::ostream& file) { file << json; });
  return exit_status(result.verdict());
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
  std::error_code absent;
  if (scenario.seed_dir && std::filesystem::equivalent(*scenario.seed_dir, arguments.out, absent)) {
    throw InputError({"--out " + arguments.out,
                      "this is the scenario's own seed_dir, whose other batches would be lost",
                      "choose another folder"});
  }
  require_memory_for_seed(scenario, usable_memory());
  write_seed_folder(arguments.out, scenario.workload,
                    make_seed(scenario.workload, scenario.seed_dir));
  fmt::print("wrote the seed to {}\n", printable(arguments.out));
  return 0;
}

void add_scenario_options(CLI::App& command, Arguments& arguments, int most_scenarios) {
  command.add_option("scenario", arguments.scenarios, "A TOML file")
      ->required()
      ->expected(1, most_scenarios)
      ->allow_extra_args(most_scenarios != 1)
      ->type_name("FILE");
  command
      .add_option("--layout", arguments.overrides.layouts,
                  "Replaces the file's layouts, like fsdp=2,tp=2; repeatable")
      ->allow_extra_args(false)
      ->type_name("KEYS");
  command
      .add_option("--set", arguments.overrides.sets,
                  "Overrides a key, like training.steps=3; repeatable")
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
}

CLI::App& add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Runs every case and judges it");
  add_scenario_options(command, arguments, -1);
  command.add_option("--out", arguments.out, "Receives result.json and the traces of failed cases")
      ->capture_default_str()
      ->type_name("DIR");
  command.add_option("--jobs", arguments.jobs, "Cases to run at once; the default is one a core")
      ->check(CLI::Range(1, 4096).description(""))
      ->type_name("N");
  command
      .add_option("--timeout", arguments.timeout,
                  "How long ranks that are processes may make no progress")
      ->capture_default_str()
      ->check(CLI::Range(1.0, 1e6).description(""))
      ->type_name("SECONDS");
  command
      .add_option("--inject", arguments.faults,
                  "Plants a fault: site=GLOB,effect=skip|scale|cast[,rank=R][,step=S]")
      ->allow_extra_args(false)
      ->type_name("FAULT");
  command.add_flag("--keep-traces", arguments.keep_traces, "Keeps the traces of passing cases too");
  command.add_flag("--json", arguments.json, "Prints result.json instead of the table");
  command.footer("Exit status: 0 pass, 1 fail, 2 bad input or error, 3 inconclusive.");
  return command;
}

void add_seed(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("seed", "Writes a scenario's weights and batches");
  add_scenario_options(command, arguments, 1);
  command.add_option("--out", arguments.out, "The folder to write")->required()->type_name("DIR");
}

int dispatch(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Checks that parallel training computes what one device would.", "parity");
  app.set_version_flag("--version", fmt::format("parity {}\ndevices: {}\ntransports: {}", version(),
                                                built_devices(), built_transports()));
  app.require_subcommand(1);
  const CLI::App& run_command = add_run(app, arguments);
  add_seed(app, arguments);
  const CLI::App& rank_command = *app.add_subcommand("rank")->group("");
  return report_errors(arguments, [&] {
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app.exit(request);
    } catch (const CLI::ParseError& error) {
      const bool unknown = app.get_subcommands().empty() && argc > 1;
      throw InputError({{"parity"},
                        unknown ? fmt::format("{} is not a command", argv[1]) : error.what(),
                        "see parity --help, or parity run --help"});
    }
    if (rank_command.parsed()) return serve_own_supervisor();
    return run_command.parsed() ? run(arguments) : seed(arguments);
  });
}

// Tensors of one size come and go all the time. Handing their pages back to the system each time
// would cost more than the arithmetic on them.
void keep_freed_memory() {
  constexpr int kMegabyte = 1 << 20;
  mallopt(M_MMAP_THRESHOLD, 32 * kMegabyte);   // NOLINT(concurrency-mt-unsafe): no threads yet
  mallopt(M_TRIM_THRESHOLD, 256 * kMegabyte);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace
}  // namespace parity

int main(int argc, char** argv) try {
  parity::keep_freed_memory();
  return parity::dispatch(argc, argv);
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "parity: error: %s\n", error.what());
  return parity::kBadInput;
}
