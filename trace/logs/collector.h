#pragma once

#include "trace/logs/series.h"

namespace parity::logs {

// What a reader met and did not take at face value. Each kind is counted for one note.
enum class Oddity : std::uint8_t {
  placeholder,
  cut,
  no_step,
  no_loss,
  skipped_interval,
  nan_interval,
  not_logged,
  other_format,
  second_validation,
  huge_record,
};

// Makes a Log of what a reader finds.
class Collector {
 public:
  Collector(std::string name, LogOptions options);

  const LogOptions& options() const { return options_; }
  Log& log() { return log_; }
  bool has(Metric metric) const { return !series_.at(static_cast<int>(metric)).values().empty(); }
  std::int64_t count_of(Oddity kind) const;

  // `step` is the file's own number. False for a placeholder, whose line holds nothing of use.
  bool add(Metric metric, double step, const Number& number, const Origin& origin);
  void add_blank(Metric metric, double step);
  void expect_restart(std::string_view rank);
  void count(Oddity kind, int line);

  [[noreturn]] void reject(int line, const std::string& cause, const std::string& remedy) const;

  Log finish();

 private:
  struct Tally {
    std::int64_t count = 0;
    int first_line = 0;
  };

  void describe_numbering();

  std::string name_;
  LogOptions options_;
  Log log_;
  std::array<Series, kMetrics.size()> series_;
  std::map<Oddity, Tally> tallies_;
};

}  // namespace parity::logs
