#include "harness/results/result_folder.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "harness/results/merge.h"
#include "reports/html.h"
#include "reports/json.h"
#include "reports/junit.h"
#include "reports/markdown.h"
#include "reports/svg.h"

namespace parity {
namespace {

namespace fs = std::filesystem;

// As the last line of each file that is not JSON, in a comment.
constexpr std::string_view kOurMark = "Written by parity, which may replace it.";

struct ReportFile {
  const char* file;
  std::string (*render)(const RunResult&);  // gives nothing where it does not apply
};

constexpr std::array<ReportFile, 4> kReports{{{"report.html", to_html},
                                              {"summary.md", to_markdown},
                                              {"curves.svg", to_svg},
                                              {"junit.xml", to_junit}}};

bool has_our_mark(const Path& file) try {
  if (!fs::is_regular_file(file)) return false;
  return file.extension() == ".json" ? is_result(file)
                                     : last_lines(file, 1).find(kOurMark) != std::string::npos;
} catch (const std::exception&) {
  return false;
}

void require_replaceable(const Path& file) {
  std::error_code absent;
  if (!fs::exists(fs::symlink_status(file, absent)) || has_our_mark(file)) return;
  throw InputError({file.string(), "this file exists, and parity did not write it",
                    "choose another folder with --out, or move the file away"});
}

void remove_if_ours(const Path& file) {
  std::error_code ignored;
  if (has_our_mark(file)) fs::remove(file, ignored);
}

bool is_unfinished(const Path& file) try {
  return !read_result(file).pending.empty();
} catch (const InputError&) {
  return false;
}

Path finished_in(const Path& folder) { return folder / ".finished"; }

std::vector<Path> finished_files(const Path& folder) {
  std::vector<Path> files;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(finished_in(folder), absent)) {
    const Path& file = entry.path();
    if (file.extension() == ".json" && is_result(file)) files.push_back(file);
  }
  return files;
}

void write_text(const Path& file, std::string_view text) {
  write_atomically(file, [&](std::ostream& out) { out << text; });
}

}  // namespace

void ResultFolder::withdraw_reports() const {
  for (const ReportFile& report : kReports) remove_if_ours(folder_ / report.file);
}

void ResultFolder::withdraw() const {
  withdraw_reports();
  if (!has_our_mark(result_file()) || is_unfinished(result_file())) return;
  std::error_code failure;
  fs::create_directory(previous_file().parent_path(), failure);
  if (!fs::exists(previous_file(), failure) || has_our_mark(previous_file()))
    fs::rename(result_file(), previous_file(), failure);
  remove_if_ours(result_file());
}

void ResultFolder::forget_previous() const {
  std::error_code not_empty;
  remove_if_ours(previous_file());
  if (fs::is_directory(previous_file().parent_path(), not_empty))
    fs::remove(previous_file().parent_path(), not_empty);
}

void ResultFolder::require_free() const {
  require_replaceable(result_file());
  for (const ReportFile& report : kReports) require_replaceable(folder_ / report.file);
}

void ResultFolder::begin(RunResult unfinished) {
  make_folder(folder_);
  make_folder(finished_in(folder_));
  withdraw_reports();
  so_far_ = std::move(unfinished);
  write_so_far();
  for (const Path& file : finished_files(folder_)) fs::remove(file);
}

// Each case gets a small file at once. The whole result is written as often as is cheap.
void ResultFolder::add(const CaseResult& finished) {
  if (std::erase(so_far_.pending, finished.name) == 0) return;
  RunResult alone{.cases = {finished},
                  .environment_json = so_far_.environment_json,
                  .scenarios = so_far_.scenarios,
                  .shard = so_far_.shard};
  write_text(finished_in(folder_) / fmt::format("{}.json", finished.number), to_json(alone));
  so_far_.cases.push_back(finished);
  if (Clock::now() >= next_write_ && !so_far_.pending.empty()) write_so_far();
}

void ResultFolder::write_so_far() {
  constexpr int kPausePerWrite = 20;
  const auto start = Clock::now();
  write_text(result_file(), to_json(so_far_));
  next_write_ = Clock::now() + kPausePerWrite * (Clock::now() - start);
}

std::string ResultFolder::write(const RunResult& result) const {
  require_free();
  make_folder(folder_);
  std::string json = to_json(result);
  write_text(result_file(), json);
  forget_previous();
  std::error_code not_empty;
  for (const Path& file : finished_files(folder_)) fs::remove(file);
  fs::remove(finished_in(folder_), not_empty);
  for (const auto& [file, render] : kReports) {
    remove_if_ours(folder_ / file);
    if (const std::string text = render(result); !text.empty())
      write_text(folder_ / file, fmt::format("{}\n<!-- {} -->\n", text, kOurMark));
  }
  return json;
}

void ResultFolder::require_free_for_minimal_scenario() const {
  require_replaceable(minimal_scenario());
}

void ResultFolder::write_minimal_scenario(std::string_view text) const {
  require_free_for_minimal_scenario();
  make_folder(folder_);
  write_text(minimal_scenario(), fmt::format("{}\n# {}\n", text, kOurMark));
}

std::optional<RunResult> ResultFolder::latest() const {
  auto result = read(folder_);
  return result ? result : read(previous_file().parent_path());
}

std::optional<RunResult> ResultFolder::read(const Path& folder) {
  std::error_code absent;
  if (!fs::exists(folder / "result.json", absent)) return std::nullopt;
  RunResult result = read_result(folder / "result.json");
  for (const Path& file : finished_files(folder)) {
    const RunResult alone = read_result(file);
    if (why_not_same_run(alone, result) || alone.shard != result.shard || alone.cases.size() != 1)
      continue;
    if (std::erase(result.pending, alone.cases.front().name) > 0)
      result.cases.push_back(alone.cases.front());
  }
  std::ranges::stable_sort(result.cases, {}, &CaseResult::number);
  return result;
}

}  // namespace parity
