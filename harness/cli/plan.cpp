
#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "harness/cli/command.h"
#include "harness/cli/options.h"
#include "harness/cli/out_folder.h"
#include "harness/run/matrix.h"

namespace parity::cli {
namespace {

void add_plan(CLI::App& command, Arguments& arguments) {
  add_case_options(command, arguments, -1);
  add_inject(command, arguments);
}

int plan(const Arguments& arguments) {
  const OutFolder folder(arguments);
  const std::vector<Scenario> scenarios = read_scenarios(arguments);
  Progress progress(stderr);
  const RunResult result = plan_matrix(choose_cases(scenarios, selection_of(arguments)),
                                       run_options_of(arguments), progress);
  return folder.publish(stamped(result, "plan", arguments, scenarios));
}

}  // namespace

Subcommand plan_command() {
  return {"plan", "Runs on shapes alone: protocol, deadlock, bubble, memory and traffic",
          "  parity plan my.toml --layout schedule=mine.csv\n"
          "  parity plan my.toml --set model.preset=llama3-70b --layout fsdp=16,tp=8,dtype=bf16",
          add_plan, plan};
}

}  // namespace parity::cli
