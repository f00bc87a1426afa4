#include "reports/progress.h"

#include <cmath>

#include <fmt/core.h>

namespace parity {
namespace {

using Duration = std::chrono::duration<double>;

std::string minutes_of(Duration time) {
  const Index seconds = std::lround(time.count());
  return fmt::format("{}:{:02}", seconds / 60, seconds % 60);
}

}  // namespace

// `worked` of those that are done have taken time.
std::string Progress::Count::time_left(Index worked) const {
  const Duration each = (last - start) / worked;
  const Duration left = each * (total - done) - (Clock::now() - last);
  return minutes_of(std::max(left, Duration(1))) + " left";
}

Progress::Task::Task(Progress& progress, std::string label, Index steps) : progress_(progress) {
  const std::lock_guard lock(progress_.mutex_);
  count_ = progress_.tasks_.insert(progress_.tasks_.end(), {std::move(label), steps});
  progress_.print("");
}

Progress::Task::~Task() {
  const std::lock_guard lock(progress_.mutex_);
  progress_.tasks_.erase(count_);
  progress_.print("");
}

void Progress::Task::advance() {
  const std::lock_guard lock(progress_.mutex_);
  ++count_->done;
  count_->last = Clock::now();
  if (count_->done == 1) progress_.print("");
}

Progress::Progress(std::FILE* stream)
    : stream_(stream), palette_(stream), has_status_(is_terminal(stream) && !environment("CI")) {
  if (has_status_)
    redrawing_ = std::jthread([this](const std::stop_token& stop) { redraw_until(stop); });
}

void Progress::expect(Index total) {
  const std::lock_guard lock(mutex_);
  pieces_.total = total;
  pieces_.start = Clock::now();
}

void Progress::say(std::string_view line) {
  const std::lock_guard lock(mutex_);
  print(fmt::format("{}\n", line));
}

void Progress::advance(std::string_view line, bool took_work) {
  const std::lock_guard lock(mutex_);
  pieces_.last = Clock::now();
  worked_ += took_work ? 1 : 0;
  print(fmt::format("[{}/{}] {}\n", ++pieces_.done, pieces_.total, line));
}

void Progress::finish() {
  const std::lock_guard lock(mutex_);
  pieces_.total = 0;
  print("");
}

void Progress::redraw_until(const std::stop_token& stop) {
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, std::chrono::milliseconds(500),
                         [&] { return stop.stop_requested(); }))
    print("");
}

void Progress::print(std::string_view text) {
  const std::string now = has_status_ ? status() : "";
  if (stream_ == nullptr || (text.empty() && now == shown_)) return;
  shown_ = now;
  const std::string all = fmt::format("{}{}{}", has_status_ ? "\r\x1b[K" : "", text, now);
  (void)std::fwrite(all.data(), 1, all.size(), stream_);  // a closed pipe is no reason to stop
}

// It stays under 80 columns, since only the last row of a wrapped line could be cleared.
std::string Progress::status() const {
  constexpr Index kWidth = 20;
  constexpr std::size_t kMostColumns = 79;
  const auto& [label, total, done, start, last] = pieces_;
  std::string text;
  if (done < total) {
    const Index filled = kWidth * done / total;
    text = fmt::format("[{:#<{}}{:.<{}}] {}/{}", "", filled, "", kWidth - filled, done, total);
    if (worked_ > 0) text += ", " + pieces_.time_left(worked_);
  }
  if (tasks_.empty()) return text;
  const Count& task = tasks_.front();
  const bool can_estimate = task.done > 0 && task.done < task.total;
  text += fmt::format(
      "{}{}: step {}/{}, {}", text.empty() ? "" : "  ", task.label,
      std::min(task.done + 1, task.total), task.total,
      can_estimate ? task.time_left(task.done) : minutes_of(Clock::now() - task.start) + " so far");
  return text.substr(0, kMostColumns);
}

}  // namespace parity
