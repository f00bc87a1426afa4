
#include "harness/run/check.h"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "harness/cli/command.h"
#include "harness/cli/options.h"
#include "harness/cli/out_folder.h"

namespace parity::cli {
namespace {

void add_check(CLI::App& command, Arguments& arguments) {
  add_scenario_options(command, arguments, 1);
  add_recordings(command, arguments, 1);
  add_dtype(command, arguments);
  add_result_options(command, arguments);
  add_log_options(command, arguments.log_options);
}

int check(const Arguments& arguments) {
  const OutFolder folder(arguments);
  const Scenario scenario = read_scenarios(arguments).front();
  const RecordedRun run(arguments.recordings.front(), arguments.log_options);
  Progress progress(stderr);
  const CaseResult result =
      check_recorded_run(scenario, run, asked_precision(arguments, kReferencePrecisions), progress);
  return folder.publish(stamped({{result}}, "check", arguments, {scenario}));
}

}  // namespace

Subcommand check_command() {
  return {"check", "Judges a trace or a log against a scenario's reference",
          "  parity check my.toml traces\n"
          "  parity check my.toml train.log --dtype bf16",
          add_check, check};
}

}  // namespace parity::cli
