#include "reports/progress.h"

#include <cmath>

#include <fmt/core.h>

namespace parity {

void Progress::expect(Index total) {
  const std::lock_guard lock(mutex_);
  total_ = total;
  start_ = Clock::now();
}

void Progress::say(std::string_view line) {
  const std::lock_guard lock(mutex_);
  print(fmt::format("{}\n", line));
}

void Progress::advance(std::string_view line, bool took_work) {
  const std::lock_guard lock(mutex_);
  worked_ += took_work ? 1 : 0;
  print(fmt::format("[{}/{}] {}\n", ++done_, total_, line));
}

void Progress::finish() {
  const std::lock_guard lock(mutex_);
  if (done_ >= total_) return;
  total_ = 0;
  print("");
}

void Progress::print(std::string_view text) {
  if (stream_ == nullptr) return;
  const std::string all = has_bar_ ? fmt::format("\r\x1b[K{}{}", text, bar()) : std::string(text);
  (void)std::fwrite(all.data(), 1, all.size(), stream_);  // a closed pipe is no reason to stop
}

std::string Progress::bar() const {
  constexpr Index kWidth = 20;
  if (done_ >= total_) return {};
  const Index filled = kWidth * done_ / total_;
  std::string text =
      fmt::format("[{:#<{}}{:.<{}}] {}/{}", "", filled, "", kWidth - filled, done_, total_);
  if (worked_ == 0) return text;
  const double each =
      std::chrono::duration<double>(Clock::now() - start_).count() / static_cast<double>(worked_);
  const Index left = std::lround(each * static_cast<double>(total_ - done_));
  return text + fmt::format(", {}:{:02} left", left / 60, left % 60);
}

}  // namespace parity
