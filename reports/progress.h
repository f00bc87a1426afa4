#pragma once

#include <chrono>
#include <mutex>

#include "reports/palette.h"

namespace parity {

// Prints a line for each piece of work. On a terminal, a bar with the time left stays below them.
// Any thread may use it.
class Progress {
 public:
  // Without a stream it prints nothing.
  explicit Progress(std::FILE* stream = nullptr)
      : stream_(stream), palette_(stream), has_bar_(is_terminal(stream) && !environment("CI")) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { finish(); }

  const Palette& palette() const { return palette_; }

  void expect(Index total);
  void say(std::string_view line);

  // One more piece is done. One that took no work says nothing of the time left.
  void advance(std::string_view line, bool took_work = true);

  // Takes the bar away.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  void print(std::string_view text);
  std::string bar() const;

  std::FILE* stream_;
  Palette palette_;
  bool has_bar_;
  std::mutex mutex_;
  Index total_ = 0;
  Index done_ = 0;
  Index worked_ = 0;
  Clock::time_point start_;
};

}  // namespace parity
