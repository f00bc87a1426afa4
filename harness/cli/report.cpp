
#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "harness/cli/command.h"
#include "harness/cli/options.h"
#include "harness/cli/out_folder.h"
#include "harness/results/merge.h"

namespace parity::cli {
namespace {

void add_report(CLI::App& command, Arguments& arguments) {
  command
      .add_option("folder", arguments.recordings, "The --out of a run, or of each of its shards")
      ->required()
      ->type_name("DIR");
  add_result_options(command, arguments);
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
    auto result = ResultFolder::read(given);
    if (!result)
      throw InputError({given.string(), "there is no result.json here", "give the --out of a run"});
    saved.push_back({given.string(), *std::move(result)});
  }
  return publish(folder, arguments, merge(std::move(saved)));
}

}  // namespace

Subcommand report_command() {
  return {"report", "Merges and renders saved results",
          "  parity report shard1 shard2 shard3 --out merged", add_report, report};
}

}  // namespace parity::cli
