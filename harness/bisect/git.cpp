#include "harness/bisect/git.h"

#include <fmt/format.h>

#include "core/error.h"
#include "core/text.h"

namespace parity {

Command in_checkout(const Path& checkout, std::vector<std::string> arguments, const Path& log) {
  arguments.insert(arguments.begin(), {"env", "-u", "GIT_DIR", "-u", "GIT_WORK_TREE", "-u",
                                       "GIT_INDEX_FILE", "-u", "GIT_COMMON_DIR"});
  std::filesystem::remove(log);
  return {.arguments = std::move(arguments), .output = log, .folder = checkout};
}

std::optional<std::string> Git::spec(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(),
                   {"git", "-c", "core.hooksPath=/dev/null", "-c", "core.warnAmbiguousRefs=false",
                    "-c", "log.showSignature=false"});
  ChildProcess git(in_checkout(checkout_, std::move(arguments), log_));
  git.wait(std::chrono::days(1));
  if (!git.succeeded()) return std::nullopt;
  return std::string(trimmed(read_text(log_)));
}

std::string Git::run(const std::vector<std::string>& arguments) const {
  if (auto output = spec(arguments)) return *std::move(output);
  throw InputError({fmt::format("git {}", fmt::join(arguments, " ")),
                    std::string(trimmed(read_text(log_))),
                    "run parity bisect inside the repository, with git installed"});
}

}  // namespace parity
