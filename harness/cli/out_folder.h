#pragma once

#include "harness/cli/command.h"
#include "harness/results/result_folder.h"
#include "scenarios/scenario.h"

namespace parity::cli {

// Prints the result, writes its files, and gives the exit status.
int publish(const ResultFolder& folder, const Arguments& arguments, const RunResult& result);

// --out, for a command that makes a result of its own. The earlier one is withdrawn at once.
class OutFolder : public ResultFolder {
 public:
  explicit OutFolder(const Arguments& arguments);

  int publish(const RunResult& result) const { return cli::publish(*this, arguments_, result); }

 private:
  const Arguments& arguments_;
};

// Says what made the result, and of what.
RunResult stamped(RunResult result, std::string command, const Arguments& arguments,
                  const std::vector<Scenario>& scenarios);

}  // namespace parity::cli
