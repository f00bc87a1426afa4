#pragma once

#include "compare/result.h"
#include "scenarios/scenario.h"

namespace parity {

// Which cases the user wants.
struct Selection {
  std::vector<std::string> filters;  // a name, a glob, or a part of names
  std::optional<MatrixShard> shard;
};

// "2/3". Throws InputError.
MatrixShard parse_shard(const std::string& text);

// A scenario with only the chosen cases.
struct Chosen {
  Scenario scenario;
  std::string prefix;        // of its cases' names, where there are several scenarios
  std::vector<int> numbers;  // of those cases, among the cases of all the shards

  std::string name(Index i) const { return prefix + scenario.cases.at(i).name; }
};

// Throws InputError for a filter that matches nothing.
std::vector<Chosen> choose_cases(const std::vector<Scenario>& scenarios,
                                 const Selection& selection);

// Equal wherever the same scenario and data are read, and with equal `options`.
ScenarioMark mark_of(const Scenario& scenario, const std::vector<std::string>& options);

}  // namespace parity
