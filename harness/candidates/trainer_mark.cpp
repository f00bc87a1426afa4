#include "harness/candidates/trainer_mark.h"

#include <algorithm>
#include <sstream>

#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include "core/environment.h"
#include "core/hash.h"
#include "core/socket.h"

namespace parity {
namespace {

namespace fs = std::filesystem;

constexpr Index kMostEntries = 20'000;
constexpr std::uintmax_t kMostBytesRead = 4'000'000;
constexpr auto kSourceFiles = std::to_array<const char*>(
    {"*.py",      "*.pyx", "*.so",   "*.sh",   "*.c",    "*.cc",  "*.cpp",
     "*.cu",      "*.cuh", "*.h",    "*.toml", "*.yaml", "*.yml", "*.json",
     "*.jsonnet", "*.cfg", "*.conf", "*.ini",  "*.gin",  "*.env"});

// These say which job or terminal this is, and so differ in every run that is resumed.
constexpr auto kPassingVariables = std::to_array<const char*>(
    {"_",        "ACTIONS_*", "BUILD*",        "CI_*",           "COLUMNS", "DBUS_*", "DISPLAY",
     "GITHUB_*", "HOSTNAME",  "INVOCATION_ID", "JOURNAL_STREAM", "LINES",   "OLDPWD", "PBS_*",
     "PWD",      "RUNNER_*",  "SHLVL",         "SLURM*",         "SSH_*",   "STY",    "TERM*",
     "TMPDIR",   "TMUX*",     "WINDOW*",       "XDG_*"});

bool matches_any(std::span<const char* const> globs, const std::string& name) {
  return std::ranges::any_of(globs,
                             [&](const char* glob) { return fnmatch(glob, name.c_str(), 0) == 0; });
}

std::vector<Path> folders_in(const char* variable) {
  std::vector<Path> folders;
  std::istringstream list(environment(variable).value_or(""));
  for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
  return folders;
}

// Each part is hashed alone and the hashes are added, so the order of a listing does not matter.
class TrainerMark {
 public:
  explicit TrainerMark(Path out) : out_(std::move(out)) {}

  void add_text(std::string_view text) { hash_ += hash_more(0, text); }

  void add_file(const Path& file) {
    if (!fs::is_regular_file(file, absent_) ||
        !seen_.insert(fs::weakly_canonical(file, absent_)).second)
      return;
    const std::uintmax_t size = fs::file_size(file, absent_);
    const auto written = fs::last_write_time(file, absent_).time_since_epoch().count();
    const std::uint64_t name = hash_more(0, file.native());
    hash_ +=
        size <= kMostBytesRead ? hash_file(name, file) : hash_more(hash_more(name, size), written);
  }

  void add_sources(const Path& folder) {
    if (!seen_.insert(fs::weakly_canonical(folder, absent_)).second) return;
    for (const auto& entry : fs::directory_iterator(folder, absent_)) {
      const std::string name = entry.path().filename();
      if (++entries_ > kMostEntries) return;
      if (matches_any(kSourceFiles, name)) add_file(entry);
      if (entry.is_directory(absent_) && !name.starts_with('.') && !is_apart(entry))
        add_sources(entry);
    }
  }

  // The text may be a path, an option with one, or lines for a shell.
  void add_paths_in(std::string text, const Path& folder) {
    add_path(folder / text, folder);
    std::ranges::replace_if(
        text,
        [](char c) { return std::string_view("=:;,&|<>()'\"").find(c) != std::string_view::npos; },
        ' ');
    std::istringstream words(text);
    for (std::string word; words >> word;) add_path(folder / word, folder);
  }

  // The folders of installed packages have their versions in their names.
  void add_program(const Path& program) {
    add_file(program);
    for (const auto& version : fs::directory_iterator(program.parent_path() / "../lib", absent_)) {
      for (const auto& package :
           fs::directory_iterator(version.path() / "site-packages", absent_)) {
        if (package.path().extension() == ".dist-info") add_text(package.path().native());
      }
    }
  }

  std::string text() const {
    return entries_ > kMostEntries ? random_name() : fmt::format("{:016x}", hash_);
  }

 private:
  void add_path(const Path& path, const Path& folder) {
    const Path real = fs::weakly_canonical(path, absent_);
    if (absent_ || real == real.root_path() || !named_.insert(real).second) return;
    if (fs::is_directory(path, absent_) && !is_apart(path)) add_sources(path);
    if (!fs::is_regular_file(path, absent_)) return;
    add_file(path);
    if (path.extension() == ".py" || path.extension() == ".sh") add_sources(path.parent_path());
    if (path.extension() != ".sh" || fs::file_size(path, absent_) > kMostBytesRead) return;
    std::ifstream script(path);
    for (std::string line; std::getline(script, line);) add_paths_in(line, folder);
  }

  // Results, and Python environments.
  bool is_apart(const Path& folder) {
    const auto has = [&](const char* name) { return fs::exists(folder / name, absent_); };
    return fs::equivalent(folder, out_, absent_) || has("result.json") ||
           has("previous/result.json") || has("pyvenv.cfg") || has("conda-meta");
  }

  Path out_;
  std::uint64_t hash_ = 0;
  Index entries_ = 0;
  std::set<Path> seen_;
  std::set<Path> named_;
  std::error_code absent_;
};

}  // namespace

std::string mark_of_trainer(const Scenario& scenario, const Path& out) {
  const TrainerConfig& trainer = scenario.trainer.value();
  TrainerMark mark(out);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!matches_any(kPassingVariables, variable.substr(0, variable.find('='))))
      mark.add_text(variable);
  }
  const Path program = trainer.command.front();
  mark.add_program(trainer.folder / program);
  for (const Path& folder : folders_in("PATH")) {
    if (!program.has_parent_path() && appears(folder / program)) mark.add_program(folder / program);
  }

  mark.add_sources(trainer.folder);
  std::set<std::string> words;
  for (const Case& one : scenario.cases) {
    for (std::string& word : trainer.words_for(scenario.workload.training, one.layout))
      words.insert(std::move(word));
  }
  for (const std::string& word : words) mark.add_paths_in(word, trainer.folder);
  for (const Path& folder : folders_in("PYTHONPATH")) mark.add_sources(trainer.folder / folder);
  return mark.text();
}

}  // namespace parity
