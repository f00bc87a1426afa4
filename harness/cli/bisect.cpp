
#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "harness/bisect/history.h"
#include "harness/bisect/shrink.h"
#include "harness/cli/command.h"
#include "harness/cli/options.h"
#include "harness/cli/out_folder.h"
#include "harness/cli/scratch.h"

namespace parity::cli {
namespace {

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

int bisect(const Arguments& arguments) {
  const OutFolder folder(arguments);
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
    folder.publish(stamped(result, "bisect", arguments, {scenario}));
    return result.unanswered ? kBadInput : 0;
  });
}

}  // namespace

Subcommand bisect_command() {
  return {"bisect",
          "Shrinks a failing case, or finds the commit that broke it; exits with 0 if it can",
          "  parity bisect my.toml --filter fsdp2-tp2-fp32\n"
          "  parity bisect my.toml --good v1.0 --bad HEAD --build make",
          add_bisect, bisect};
}

}  // namespace parity::cli
