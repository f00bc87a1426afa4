#include "core/child_process.h"

#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace parity {
namespace {

constexpr int kUnknownStatus = -1;

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const Environment& extra) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!extra.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : extra) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

class Redirections {
 public:
  explicit Redirections(const Command& command) {
    const std::optional<Path>& output = command.output;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (output) {
      posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output->c_str(),
                                       O_WRONLY | O_CREAT | O_APPEND, 0666);
      posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    }
    if (command.folder) posix_spawn_file_actions_addchdir_np(&actions, command.folder->c_str());
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  }
  Redirections(const Redirections&) = delete;
  Redirections& operator=(const Redirections&) = delete;
  ~Redirections() { posix_spawn_file_actions_destroy(&actions); }

  posix_spawn_file_actions_t actions{};
};

}  // namespace

ChildProcess::ChildProcess(const Command& command) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> entries = environment_with(command.extra_environment);
  const Redirections redirections(command);
  const int error = posix_spawnp(&pid_, arguments.at(0).c_str(), &redirections.actions, nullptr,
                                 pointers_to(arguments).data(), pointers_to(entries).data());
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "cannot start " + arguments[0]);
  }
}

ChildProcess::~ChildProcess() {
  signal(SIGKILL);
  wait(std::chrono::seconds(30));  // a process that is stuck in a driver cannot be hurried
}

bool ChildProcess::wait(std::chrono::milliseconds longest) {
  const auto deadline = std::chrono::steady_clock::now() + longest;
  while (!status_) {
    int status = 0;
    if (const pid_t ended = waitpid(pid_, &status, WNOHANG); ended != 0) {
      status_ = ended == pid_ ? status : kUnknownStatus;
    } else if (std::chrono::steady_clock::now() >= deadline) {
      return false;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  return true;
}

void ChildProcess::signal(int number) const {
  if (!status_) kill(pid_, number);
}

std::string ChildProcess::fate() const {
  const int status = status_.value();
  if (status == kUnknownStatus) return "ended, and its exit status could not be read";
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const char* name = sigabbrev_np(WTERMSIG(status));
  return fmt::format("was killed by signal {} (SIG{})", WTERMSIG(status), name ? name : "RT");
}

Path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace parity
