#pragma once

#include <chrono>

#include "compare/result.h"

namespace parity {

// What a command writes under --out, apart from traces. It removes and replaces only files that
// carry our mark, and throws InputError where another is in the way.
class ResultFolder {
 public:
  // Keeps other commands out of the folder for as long as this object lives.
  explicit ResultFolder(Path folder) : folder_(std::move(folder)), lock_(folder_) {}

  // What a folder holds of a run, whether or not that ended. Empty if nothing.
  static std::optional<RunResult> read(const Path& folder);

  // From here on, an earlier run's verdict cannot be taken for this one's. Its result waits in
  // previous/ until there is a new one, so a typo loses nothing. An unfinished result stays, since
  // it is no pass and can be resumed. It never throws.
  void withdraw() const;

  void require_free() const;

  // A run whose cases are all pending. Each that is added from then on survives a kill.
  void begin(RunResult unfinished);
  void add(const CaseResult& finished);

  // Writes result.json and the reports, and gives the first's text.
  std::string write(const RunResult& result) const;

  Path minimal_scenario() const { return folder_ / "minimal.toml"; }
  void require_free_for_minimal_scenario() const;
  void write_minimal_scenario(std::string_view text) const;

  // The same as read(), or else what withdraw() has set aside.
  std::optional<RunResult> latest() const;

 private:
  using Clock = std::chrono::steady_clock;

  Path result_file() const { return folder_ / "result.json"; }
  Path previous_file() const { return folder_ / "previous" / "result.json"; }
  void withdraw_reports() const;
  void forget_previous() const;
  void write_so_far();

  Path folder_;
  FolderLock lock_;
  RunResult so_far_;
  Clock::time_point next_write_;
};

}  // namespace parity
