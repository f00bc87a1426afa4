#pragma once

#include "core/child_process.h"

namespace parity {

// Runs git in one checkout, without the user's hooks.
class Git {
 public:
  // `log` takes the output of one command at a time.
  Git(Path checkout, Path log) : checkout_(std::move(checkout)), log_(std::move(log)) {}

  // What it printed, if it succeeded.
  std::optional<std::string> spec(std::vector<std::string> arguments) const;

  // The same, or an InputError with git's own words.
  std::string run(const std::vector<std::string>& arguments) const;

 private:
  Path checkout_;
  Path log_;
};

// For a program that is to work in another checkout: in a hook, git's variables name the user's.
Command in_checkout(const Path& checkout, std::vector<std::string> arguments, const Path& log);

}  // namespace parity
