#include "scenarios/schedule_file.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>

#include <fmt/format.h>

#include "core/error.h"
#include "core/text.h"
#include "scenarios/schedule_rules.h"

namespace parity {
namespace {

constexpr int kMaxNumber = 16383;

// Takes the digits at the front of `text`.
std::optional<int> take_number(std::string_view& text) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || number > kMaxNumber) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

std::optional<Action> parse_action(std::string_view text) {
  const auto stage = take_number(text);
  const std::string_view word = text.substr(0, text.find_first_of("0123456789"));
  const auto* const name = std::ranges::find(kVerbNames, word, lowercase);
  if (!stage || name == kVerbNames.end()) return std::nullopt;
  const auto verb = static_cast<Verb>(name - kVerbNames.begin());
  text.remove_prefix(word.size());
  const auto microbatch = computes(verb) || transfers(verb) ? take_number(text) : -1;
  if (!microbatch || !text.empty()) return std::nullopt;
  return Action{*stage, verb, *microbatch};
}

// Spreadsheets part cells by commas, semicolons or tabs, and may quote them.
std::vector<std::string> cells_of(std::string_view line) {
  std::vector<std::string> cells(1);
  bool in_pair = false;
  for (const char c : line) {
    if (c == '(' || c == ')') in_pair = c == '(';
    if (!in_pair && (c == ',' || c == ';' || c == '\t')) {
      cells.emplace_back();
    } else if (c != '"' && c != ' ' && c != '\r') {
      cells.back() += c;
    }
  }
  return cells;
}

// Empty if the cell is neither an action nor a pair of them.
std::vector<Action> actions_in(std::string_view cell) {
  constexpr std::string_view kPairEnd = ")overlap_f_b";
  if (const auto action = parse_action(cell)) return {*action};
  const std::size_t middle = cell.find(';');
  if (!cell.starts_with('(') || !cell.ends_with(kPairEnd) || middle == cell.npos) return {};
  cell.remove_suffix(kPairEnd.size());
  const auto left = parse_action(cell.substr(1, middle - 1));
  const auto right = parse_action(cell.substr(middle + 1));
  if (!left || !right || !computes(left->verb) || !computes(right->verb)) return {};
  return {*left, *right};
}

void read_row(std::string_view line, int row, ScheduleFile& file) {
  std::vector<Action> actions;
  std::vector<ScheduleFile::Cell> places;
  ScheduleFile::Cell place{row};
  for (const std::string& cell : cells_of(line)) {
    ++place.column;
    if (cell.empty()) continue;  // an idle slot
    const std::vector<Action> found = actions_in(lowercase(cell));
    if (found.empty()) {
      file.reject(place, fmt::format("\"{:.40}\" is not an action", cell),
                  fmt::format("write a stage, one of {}, and for the first eight a microbatch: 2F0",
                              fmt::join(kVerbNames, ", ")));
    }
    if (found.size() == 2) file.schedule.paired.insert(found.front());
    actions.insert(actions.end(), found.begin(), found.end());
    places.resize(actions.size(), place);
  }
  if (actions.empty()) return;
  file.schedule.actions.push_back(std::move(actions));
  file.cells.push_back(std::move(places));
}

// A stage belongs to the row that holds most of its actions, so a stray one is blamed.
void place_stages(ScheduleFile& file) {
  std::map<int, std::map<int, int>> counts;  // by stage and rank
  for (int rank = 0; rank < std::ssize(file.cells); ++rank) {
    for (const Action& action : file.schedule.actions[rank]) ++counts[action.stage][rank];
  }
  for (const auto& [stage, by_rank] : counts) {
    const auto [rank, count] =
        *std::ranges::max_element(by_rank, {}, [](const auto& entry) { return entry.second; });
    if (stage != file.schedule.stages()) {
      const std::vector<Action>& row = file.schedule.actions[rank];
      file.reject(
          file.cells[rank][std::ranges::find(row, stage, &Action::stage) - row.begin()],
          fmt::format("this is stage {}, but no row has stage {}", stage, file.schedule.stages()),
          "number the stages from 0, without gaps");
    }
    file.schedule.rank_of_stage.push_back(rank);
  }
}

}  // namespace

void ScheduleFile::reject(Cell cell, const std::string& cause, const std::string& remedy) const {
  throw InputError({{path.string(), cell.row},
                    fmt::format("row {}, cell {}: {}", cell.row, cell.column, cause),
                    remedy});
}

ScheduleFile read_schedule_file(const Path& path) {
  ScheduleFile file{path};
  std::string text = read_text(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  int row = 0;
  for (std::string line; std::getline(lines, line);) read_row(line, ++row, file);
  if (file.cells.empty()) {
    throw InputError({path.string(), "the schedule has no action",
                      "write one row for each pipeline rank, like 0F0,0F1,0B0,0B1"});
  }
  place_stages(file);
  for (const std::vector<Action>& actions : file.schedule.actions) {
    for (const Action& action : actions) {
      file.microbatches = std::max(file.microbatches, action.microbatch + 1);
    }
  }
  check_schedule(file);
  return file;
}

}  // namespace parity
