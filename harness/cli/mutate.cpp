
#include "harness/mutate/mutate.h"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "harness/cli/command.h"
#include "harness/cli/options.h"
#include "harness/cli/out_folder.h"
#include "harness/cli/scratch.h"

namespace parity::cli {
namespace {

void add_mutate(CLI::App& command, Arguments& arguments) {
  add_case_options(command, arguments, 1);
  add_machine_options(command, arguments);
  command.add_option("--site", arguments.site, "Plants faults only at these sites")
      ->type_name("GLOB");
}

int mutate(const Arguments& arguments) {
  const OutFolder folder(arguments);
  const Scenario scenario = read_scenarios(arguments).front();
  with_scratch(arguments, [&](RunContext& context, const Path& scratch) {
    const RunResult result =
        parity::mutate(scenario, selection_of(arguments), arguments.site, context, scratch);
    context.progress.finish();
    return folder.publish(stamped(result, "mutate", arguments, {scenario}));
  });
}

}  // namespace

Subcommand mutate_command() {
  return {"mutate", "Plants each possible fault in turn, and fails if one is missed",
          "  parity mutate my.toml --layout fsdp=2,tp=2\n"
          "  parity mutate my.toml --layout tp=2 --site '*.mlp/*'",
          add_mutate, mutate};
}

}  // namespace parity::cli
