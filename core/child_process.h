#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"

namespace parity {

using Environment = std::map<std::string, std::string>;

struct Command {
  std::vector<std::string> arguments;  // the first is looked for on the PATH
  Environment extra_environment;
  std::optional<Path> output;  // receives both of its streams, appended; else they are ours
  std::optional<Path> folder;  // to run in; else ours
};

// A process that does not outlive this object.
class ChildProcess {
 public:
  // Throws std::system_error if it cannot start.
  explicit ChildProcess(const Command& command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // Waits up to `longest` for it to end, and says whether it has.
  bool wait(std::chrono::milliseconds longest = {});

  // Does nothing once it has ended.
  void signal(int number) const;

  // Once it has ended.
  bool succeeded() const { return status_ == 0; }
  std::string fate() const;  // "exited with status 2", "was killed by signal 9 (SIGKILL)"

 private:
  int pid_ = 0;
  std::optional<int> status_;
};

// This program's file.
Path own_program();

}  // namespace parity
