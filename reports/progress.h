#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "reports/palette.h"

namespace parity {

// Prints a line for each piece of work. On a terminal, a status line stays below them: a bar, and
// the step and time left of the oldest task under way. Any thread may use it.
class Progress {
  using Clock = std::chrono::steady_clock;

  struct Count {
    std::string label;
    Index total = 0;
    Index done = 0;
    Clock::time_point start = Clock::now();
    Clock::time_point last = start;  // when the latest was done

    std::string time_left(Index worked) const;
  };

 public:
  // Some steps that are under way for as long as this object lives.
  class Task {
   public:
    Task(Progress& progress, std::string label, Index steps);
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task();

    void advance();

   private:
    Progress& progress_;
    std::list<Count>::iterator count_;
  };

  // Without a stream it prints nothing.
  explicit Progress(std::FILE* stream = nullptr);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { finish(); }

  const Palette& palette() const { return palette_; }

  void expect(Index total);
  void say(std::string_view line);

  // One more piece is done. One that took no work says nothing of the time left.
  void advance(std::string_view line, bool took_work = true);

  // Takes the status line away.
  void finish();

 private:
  void redraw_until(const std::stop_token& stop);
  void print(std::string_view text);
  std::string status() const;

  std::FILE* stream_;
  Palette palette_;
  bool has_status_;
  std::mutex mutex_;
  Count pieces_;
  Index worked_ = 0;
  std::list<Count> tasks_;
  std::string shown_;
  std::jthread redrawing_;
};

}  // namespace parity
