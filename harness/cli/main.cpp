#include <cstdio>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "core/machine.h"
#include "core/process_reaper.h"
#include "core/text.h"
#include "harness/candidates/trainer_command.h"
#include "harness/cli/commands.h"
#include "harness/processes/own_processes.h"
#include "harness/ranks/backends.h"
#include "reports/json.h"

namespace parity {
namespace {

using command::Arguments;

void add_log_options(CLI::App& command, LogOptions& options) {
  constexpr const char* kGroup = "Reading logs";
  command
      .add_option("--column", options.columns,
                  "The column, key or tag of a metric, like loss=train/loss; repeatable")
      ->allow_extra_args(false)
      ->type_name("METRIC=NAME")
      ->group(kGroup);
  command
      .add_option("--first-step", options.first_step,
                  "The number that the log gives its first training step")
      ->type_name("N")
      ->group(kGroup);
  command
      .add_option_function<std::string>(
          "--decimal", [&](const std::string& mark) { options.decimal = mark[0]; },
          "The decimal mark")
      ->check(CLI::IsMember({".", ","}))
      ->type_name("MARK")
      ->group(kGroup);
}

void add_result_options(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--out", arguments.out,
                  "Receives result.json, the reports, and the traces of failed cases")
      ->capture_default_str()
      ->type_name("DIR");
  command.add_flag("--json", arguments.json, "Prints result.json instead of the table");
}

void add_recordings(CLI::App& command, Arguments& arguments, int most) {
  command.add_option("run", arguments.recordings, "A folder of traces, a trace or a log")
      ->required()
      ->expected(1, most)
      ->allow_extra_args(most != 1)
      ->type_name("PATH");
}

void add_dtype(CLI::App& command, Arguments& arguments) {
  command.add_option("--dtype", arguments.dtype, "What the run computes in: fp64, fp32 or bf16")
      ->type_name("DTYPE");
}

void add_scenario_options(CLI::App& command, Arguments& arguments, int most_scenarios) {
  command
      .add_option("scenario", arguments.scenarios, "A TOML file, or the name of a shipped suite")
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

void add_case_options(CLI::App& command, Arguments& arguments, int most_scenarios) {
  add_scenario_options(command, arguments, most_scenarios);
  command
      .add_option("--filter", arguments.filters,
                  "Takes only the cases with this name, glob or part of a name; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME");
  add_result_options(command, arguments);
}

void add_inject(CLI::App& command, Arguments& arguments) {
  command
      .add_option(
          "--inject", arguments.faults,
          "Plants a known bug like K10, or site=GLOB,effect=NAME[,rank=R][,step=S]; repeatable")
      ->allow_extra_args(false)
      ->type_name("FAULT");
}

void add_machine_options(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--jobs", arguments.jobs,
                  "Cases to run at once; the default is one a core, or one [trainer]")
      ->check(CLI::Range(1, 4096).description(""))
      ->type_name("N");
  command
      .add_option("--timeout", arguments.timeout,
                  "How long ranks that are processes may make no progress")
      ->capture_default_str()
      ->check(CLI::Range(1.0, 1e6).description(""))
      ->type_name("SECONDS");
}

void add_running_options(CLI::App& command, Arguments& arguments) {
  add_machine_options(command, arguments);
  add_inject(command, arguments);
  command
      .add_option("--repeat", arguments.repeat,
                  "Runs each case N times, in other interleavings, and demands equal bits")
      ->check(CLI::Range(1, 100000).description(""))
      ->type_name("N");
  command
      .add_option("--interleaving", arguments.interleaving,
                  "Replays one interleaving and number of threads")
      ->check(CLI::Range(std::int64_t{0}, std::numeric_limits<std::int64_t>::max()).description(""))
      ->type_name("SEED");
  add_log_options(command, arguments.log_options);
}

void add_run(CLI::App& command, Arguments& arguments) {
  add_case_options(command, arguments, -1);
  add_running_options(command, arguments);
  command.add_flag("--keep-traces", arguments.keep_traces, "Keeps the traces of passing cases too");
  command.add_flag("--list", arguments.list, "Prints the cases' names, and runs nothing");
  command.add_option("--shard", arguments.shard, "Runs the I-th of N even parts of the cases")
      ->type_name("I/N");
  command.add_flag("--fail-fast", arguments.fail_fast, "Starts no more cases once one has failed");
  command.add_flag("--resume", arguments.resume,
                   "Keeps the cases that --out has of this run, and runs the rest");
}

void add_plan(CLI::App& command, Arguments& arguments) {
  add_case_options(command, arguments, -1);
  add_inject(command, arguments);
}

void add_mutate(CLI::App& command, Arguments& arguments) {
  add_case_options(command, arguments, 1);
  add_machine_options(command, arguments);
  command.add_option("--site", arguments.site, "Plants faults only at these sites")
      ->type_name("GLOB");
}

void add_bisect(CLI::App& command, Arguments& arguments) {
  add_case_options(command, arguments, 1);
  add_running_options(command, arguments);
  auto* good = command.add_option("--good", arguments.good, "A commit at which the cases pass")
                   ->type_name("REV");
  auto* bad = command.add_option("--bad", arguments.bad, "A later one, at which one fails")
                  ->type_name("REV");
  good->needs(bad);
  bad->needs(good);
  command
      .add_option("--build", arguments.build,
                  "A shell line that builds a commit, in the worktree's root")
      ->needs(good)
      ->type_name("CMD");
  command
      .add_option("--binary", arguments.binary,
                  "What that builds, unless the scenario has a [trainer]")
      ->capture_default_str()
      ->needs(good)
      ->type_name("PATH");
}

void add_report(CLI::App& command, Arguments& arguments) {
  command
      .add_option("folder", arguments.recordings, "The --out of a run, or of each of its shards")
      ->required()
      ->type_name("DIR");
  add_result_options(command, arguments);
}

void add_seed(CLI::App& command, Arguments& arguments) {
  add_scenario_options(command, arguments, 1);
  command.add_option("--out", arguments.out, "The folder to write")->required()->type_name("DIR");
}

void add_check(CLI::App& command, Arguments& arguments) {
  add_scenario_options(command, arguments, 1);
  add_recordings(command, arguments, 1);
  add_dtype(command, arguments);
  add_result_options(command, arguments);
  add_log_options(command, arguments.log_options);
}

void add_compare(CLI::App& command, Arguments& arguments) {
  command.add_option("baseline", arguments.baseline, "The run that is taken to be right")
      ->required()
      ->type_name("PATH");
  add_recordings(command, arguments, -1);
  auto* noise = command
                    .add_option("--noise", arguments.noise,
                                "The baseline again in a wider dtype, to measure round-off")
                    ->type_name("PATH");
  command.add_flag("--bitwise", arguments.bitwise, "Allows no difference at all")->excludes(noise);
  LogOptions& own = arguments.run_log_options;
  command
      .add_option("--run-column", own.columns,
                  "Replaces --column for the runs, and not the baseline")
      ->allow_extra_args(false)
      ->type_name("METRIC=NAME");
  command.add_option("--run-first-step", own.first_step, "The same for --first-step")
      ->type_name("N");
  add_dtype(command, arguments);
  add_result_options(command, arguments);
  add_log_options(command, arguments.log_options);
}

void add_show(CLI::App& command, Arguments& arguments) {
  add_recordings(command, arguments, 1);
  command.add_flag("--json", arguments.json, "Prints JSON instead of the table");
  add_log_options(command, arguments.log_options);
}

void add_init(CLI::App& command, Arguments& arguments) {
  command.add_option("file", arguments.new_scenario, "The file to write")
      ->capture_default_str()
      ->type_name("FILE");
}

void add_doctor(CLI::App& command, Arguments& arguments) {
  command.add_flag("--json", arguments.json, "Prints JSON instead of the table");
}

struct Subcommand {
  const char* name;
  const char* purpose;
  void (*add_options)(CLI::App&, Arguments&);
  int (*run)(const Arguments&);
  const char* examples;
};
constexpr std::array<Subcommand, 11> kSubcommands{{
    {"run", "Runs every case and judges it", add_run, command::run,
     "  parity run pipeline_validation\n"
     "  parity run my.toml --layout fsdp=2,tp=2 --set training.steps=3\n"
     "  parity run matrix --shard 1/3 --out shard1"},
    {"check", "Judges a trace or a log against a scenario's reference", add_check, command::check,
     "  parity check my.toml traces\n"
     "  parity check my.toml train.log --dtype bf16"},
    {"compare", "Judges traces or logs against another run, of any model", add_compare,
     command::compare,
     "  parity compare main.log branch.log\n"
     "  parity compare single parallel --noise single-fp64"},
    {"plan", "Runs on shapes alone: protocol, deadlock, bubble, memory and traffic", add_plan,
     command::plan,
     "  parity plan my.toml --layout schedule=mine.csv\n"
     "  parity plan my.toml --set model.preset=llama3-70b --layout fsdp=16,tp=8,dtype=bf16"},
    {"mutate", "Plants each possible fault in turn, and fails if one is missed", add_mutate,
     command::mutate,
     "  parity mutate my.toml --layout fsdp=2,tp=2\n"
     "  parity mutate my.toml --layout tp=2 --site '*.mlp/*'"},
    {"bisect", "Shrinks a failing case, or finds the commit that broke it; exits with 0 if it can",
     add_bisect, command::bisect,
     "  parity bisect my.toml --filter fsdp2-tp2-fp32\n"
     "  parity bisect my.toml --good v1.0 --bad HEAD --build make"},
    {"report", "Merges and renders saved results", add_report, command::report,
     "  parity report shard1 shard2 shard3 --out merged"},
    {"seed", "Writes a scenario's weights and batches", add_seed, command::seed,
     "  parity seed my.toml --out my-seed"},
    {"show", "Prints what was read from a trace or a log", add_show, command::show,
     "  parity show train.log"},
    {"init", "Writes a commented scenario to begin with", add_init, command::init,
     "  parity init my.toml"},
    {"doctor", "Says which devices and transports this build and machine have", add_doctor,
     command::doctor, "  parity doctor --json"},
}};

std::string help_footer(std::string_view examples) {
  return fmt::format(
      "Examples:\n{}\n\nExit status: 0 pass, 1 fail, 2 bad input or error, 3 inconclusive.",
      examples);
}

int dispatch(int argc, char** argv) {
  Arguments arguments{.typed = "parity"};
  for (int i = 1; i < argc; ++i) arguments.typed.append(" ").append(shell_word(argv[i]));
  CLI::App app("Checks that parallel training computes what one device would.", "parity");
  app.set_version_flag("--version", fmt::format("parity {}\ndevices: {}\ntransports: {}", version(),
                                                built_devices(), built_transports()));
  app.require_subcommand(1);
  app.footer(help_footer(kSubcommands.front().examples));
  for (const Subcommand& one : kSubcommands) {
    one.add_options(*app.add_subcommand(one.name, one.purpose)->footer(help_footer(one.examples)),
                    arguments);
  }
  const CLI::App& rank_command = *app.add_subcommand("rank")->group("");
  return command::report_errors(arguments, [&] {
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
    const auto was_typed = [&](const Subcommand& one) { return app.got_subcommand(one.name); };
    return std::ranges::find_if(kSubcommands, was_typed)->run(arguments);
  });
}

}  // namespace
}  // namespace parity

int main(int argc, char** argv) try {
  if (argc > 2 && argv[1] == parity::kReapCommand) parity::run_and_reap(argv + 2);
  parity::keep_freed_memory();
  return parity::dispatch(argc, argv);
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "parity: error: %s\n", error.what());
  return parity::command::kBadInput;
}
