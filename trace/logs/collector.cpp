#include "trace/logs/collector.h"

#include <cmath>

#include <fmt/core.h>

#include "core/error.h"

namespace parity::logs {
namespace {

constexpr std::array<std::string_view, 10> kOddities{
    "placeholder losses, as from a pipeline stage other than the last, were dropped",
    "entries that are cut short were dropped",
    "rows without a step were passed over",
    "steps whose loss is empty or null, as some writers put for NaN, were passed over",
    "intervals with skipped iterations have no loss, or a mean of the rest",
    "intervals that count NaN iterations were read as a loss of NaN",
    "values \"nan\" or null, which here mean \"not logged\", were dropped",
    "lines that give a loss in a second format were passed over",
    "further validation losses for one step differ from the first, which was kept",
    "records too large to be scalars were passed over",
};

}  // namespace

Collector::Collector(std::string name, LogOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  const char decimal = options_.decimal.value_or('.');
  if (decimal != '.' && decimal != ',') {
    throw InputError({{fmt::format("--decimal {}", decimal)},
                      "this is not a decimal mark",
                      "write --decimal . or --decimal ,"});
  }
}

void Collector::reject(int line, const std::string& cause, const std::string& remedy) const {
  throw InputError({{name_, line}, cause, remedy});
}

void Collector::count(Oddity kind, int line) {
  Tally& tally = tallies_[kind];
  if (tally.count++ == 0) tally.first_line = line;
}

std::int64_t Collector::count_of(Oddity kind) const {
  const auto tally = tallies_.find(kind);
  return tally == tallies_.end() ? 0 : tally->second.count;
}

void Collector::expect_restart(std::string_view rank) {
  for (Series& series : series_) series.expect_restart(rank);
}

bool Collector::add(Metric metric, double step, const Number& number, const Origin& origin) {
  const double renumbered = step + 1 - options_.first_step.value_or(1);
  if (std::isnan(step) || step < 0 || renumbered > INT_MAX || step != std::floor(step)) {
    reject(origin.line, fmt::format("{} is not the number of a step", step),
           "say what counts the steps with --column step=NAME");
  }
  if (options_.first_step && renumbered < (metric == Metric::val_loss ? 0 : 1)) {
    reject(origin.line, fmt::format("step {} comes before the first step", step),
           "give --first-step the number that this file has for the first training step");
  }
  if (metric != Metric::grad_norm && number.value == -1) {
    count(Oddity::placeholder, origin.line);
    return false;
  }
  if (metric == Metric::loss) log_.crash_line.reset();
  Series& series = series_.at(static_cast<int>(metric));
  if (series.looks_cut(number)) {
    count(Oddity::cut, origin.line);
  } else if (!series.add(static_cast<int>(renumbered), number, origin)) {
    if (metric != Metric::val_loss) {
      reject(origin.line,
             fmt::format("step {} has two values of {}, {} and {}: ranks or runs disagree", step,
                         name_of(metric), series.values().at(static_cast<int>(renumbered)),
                         number.value),
             "log the value over all ranks, or keep the lines of one rank and one run; if these "
             "are different steps, say what counts them with --column step=NAME");
    }
    count(Oddity::second_validation, origin.line);
  }
  return true;
}

void Collector::add_blank(Metric metric, double step) {
  const double renumbered = step + 1 - options_.first_step.value_or(1);
  if (renumbered >= 0 && renumbered <= INT_MAX)
    series_.at(static_cast<int>(metric)).add_blank(static_cast<int>(renumbered));
}

void Collector::describe_numbering() {
  if (options_.first_step) {
    if (log_.numbering == Numbering::from_zero) log_.numbering = Numbering::steps;
    if (*options_.first_step != 1) {
      log_.notes.push_back(fmt::format("the file's step {} is step 1 here", *options_.first_step));
    }
  } else if (log_.numbering == Numbering::steps && log_.curves[Metric::loss].contains(0)) {
    log_.numbering = Numbering::from_zero;
  }
  if (log_.numbering == Numbering::from_zero) {
    log_.notes.emplace_back(
        "the file seems to count steps from 0, and its numbers were kept; --first-step 0 lines "
        "them up with steps counted from 1");
  } else if (log_.numbering == Numbering::entries) {
    log_.notes.emplace_back(
        "the numbers count logged entries, which are training steps only if each step was logged");
  }
}

Log Collector::finish() {
  if (!has(Metric::loss)) {
    if (count_of(Oddity::placeholder) > 0) {
      reject(tallies_[Oddity::placeholder].first_line,
             "every loss is a placeholder, as pipeline stages other than the last print",
             "log a rank of the last stage (in torchtitan, add it to LOG_RANK)");
    }
    reject(0, fmt::format("found no training loss in this file ({})", log_.format),
           "give a log of torchtitan, Megatron, Hugging Face or llm.c, TensorBoard events, or CSV "
           "or JSON Lines with a step and a loss");
  }
  for (const Metric metric : kMetrics) series_.at(static_cast<int>(metric)).move_into(log_, metric);
  for (const auto& [kind, tally] : tallies_) {
    const auto where = tally.first_line > 0 ? fmt::format(", from line {}", tally.first_line) : "";
    log_.notes.push_back(
        fmt::format("{} ({}{})", kOddities.at(static_cast<int>(kind)), tally.count, where));
  }
  describe_numbering();
  return std::move(log_);
}

}  // namespace parity::logs
