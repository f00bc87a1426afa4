#pragma once

#include <functional>

#include "scenarios/scenario_file.h"
#include "trace/logs/log.h"

// What each command does. Each gives its exit status, or throws InputError.
namespace parity::command {

inline constexpr int kBadInput = 2;

struct Arguments {
  std::string typed;  // the whole command, as a shell line
  std::vector<std::string> scenarios;
  Overrides overrides;
  std::string baseline;
  std::vector<std::string> recordings;
  std::optional<std::string> noise;
  std::optional<std::string> dtype;
  LogOptions log_options;
  LogOptions run_log_options;  // where the runs differ from their baseline
  std::string out = "parity-out";
  std::vector<std::string> faults;
  std::optional<int> jobs;
  double timeout = 60;
  int repeat = 1;
  std::optional<std::uint64_t> interleaving;
  std::vector<std::string> filters;
  std::optional<std::string> shard;
  std::string site = "*";
  std::optional<std::string> good;
  std::optional<std::string> bad;
  std::optional<std::string> build;
  std::string binary = "build/parity";
  std::string new_scenario = "scenario.toml";
  bool list = false;
  bool fail_fast = false;
  bool resume = false;
  bool bitwise = false;
  bool keep_traces = false;
  bool json = false;
};

int run(const Arguments& arguments);
int seed(const Arguments& arguments);
int check(const Arguments& arguments);
int compare(const Arguments& arguments);
int show(const Arguments& arguments);
int plan(const Arguments& arguments);
int mutate(const Arguments& arguments);
int bisect(const Arguments& arguments);
int report(const Arguments& arguments);
int init(const Arguments& arguments);
int doctor(const Arguments& arguments);

// Prints what `command` throws, and gives kBadInput then.
int report_errors(const Arguments& arguments, const std::function<int()>& command);

}  // namespace parity::command
