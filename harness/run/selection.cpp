#include "harness/run/selection.h"

#include <algorithm>
#include <array>
#include <sstream>

#include <fmt/core.h>
#include <fnmatch.h>

#include "core/hash.h"
#include "core/text.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

// Cases of different scenarios may share a name, so the file's name then goes in front.
std::vector<Chosen> all_cases(const std::vector<Scenario>& scenarios) {
  std::vector<Chosen> all;
  for (const Scenario& scenario : scenarios) {
    const std::string prefix =
        scenarios.size() == 1 ? "" : Path(scenario.source.path).stem().string() + ".";
    if (std::ranges::count(all, prefix, &Chosen::prefix) > 0) {
      throw InputError({scenario.source.path, "an earlier scenario has the same file name",
                        "rename one of them, or run them apart"});
    }
    all.push_back({scenario, prefix});
  }
  return all;
}

std::set<std::string> names_matching(const std::vector<std::string>& names,
                                     const std::string& filter) {
  if (std::ranges::count(names, filter) > 0) return {filter};
  const std::string glob =
      filter.find_first_of("*?[") == std::string::npos ? fmt::format("*{}*", filter) : filter;
  std::set<std::string> matching;
  for (const std::string& name : names) {
    if (fnmatch(glob.c_str(), name.c_str(), FNM_CASEFOLD) == 0) matching.insert(name);
  }
  if (!matching.empty()) return matching;
  const auto meant = nearest_word(filter, names);
  throw InputError(
      {"--filter " + filter, "no case has such a name",
       meant ? fmt::format("did you mean {}?", *meant) : "parity run --list gives the names"});
}

}  // namespace

MatrixShard parse_shard(const std::string& text) {
  std::istringstream parts(text);
  MatrixShard shard;
  char slash = 0;
  if (parts >> shard.index >> slash >> shard.count && parts.eof() && slash == '/' &&
      shard.index >= 1 && shard.index <= shard.count) {
    return shard;
  }
  throw InputError(
      {"--shard " + text, "this is not I/N, with I from 1 to N", "write it like --shard 1/3"});
}

std::vector<Chosen> choose_cases(const std::vector<Scenario>& scenarios,
                                 const Selection& selection) {
  std::vector<Chosen> all = all_cases(scenarios);
  std::vector<std::string> names;
  for (const Chosen& chosen : all) {
    for (Index i = 0; i < std::ssize(chosen.scenario.cases); ++i) names.push_back(chosen.name(i));
  }
  std::set<std::string> wanted;
  for (const std::string& filter : selection.filters) wanted.merge(names_matching(names, filter));

  // Cases are dealt out in turn. Skipped ones cost nothing, and have their own turns from the end.
  const MatrixShard shard = selection.shard.value_or(MatrixShard());
  std::array<int, 2> dealt{};
  for (Chosen& chosen : all) {
    std::vector<Case> kept;
    for (const Case& one : chosen.scenario.cases) {
      if (!wanted.empty() && !wanted.contains(chosen.prefix + one.name)) continue;
      const int turn = dealt.at(one.skipped ? 1 : 0)++ % shard.count;
      if ((one.skipped ? shard.count - turn : turn + 1) != shard.index) continue;
      kept.push_back(one);
      chosen.numbers.push_back(dealt[0] + dealt[1]);
    }
    chosen.scenario.cases = std::move(kept);
  }
  return all;
}

ScenarioMark mark_of(const Scenario& scenario, const std::vector<std::string>& options) {
  std::uint64_t hash = scenario.workload.seed;
  for (const std::string& option : options) hash = hash_more(hash, option);
  for (const auto& [table, settings] : parse_scenario_file(scenario.source).tables) {
    for (const auto& [name, setting] : settings.entries()) {
      if (table == "defaults") break;  // the cases have them
      hash = name == "tokens" ? hash_file(hash, setting.path())
                              : hash_more(hash_more(hash, setting.key), setting.written());
    }
  }
  for (const Case& one : scenario.cases) {
    hash = hash_more(hash, to_json(one));
    for (const Layout& layout : one.layouts()) {
      if (layout.schedule_file) hash = hash_more(hash, to_csv(layout.schedule_file->schedule));
    }
  }
  if (const auto& folder = scenario.seed_dir) {
    for (const Path& file : std::set<Path>(std::filesystem::directory_iterator(*folder), {})) {
      if (file.extension() == ".safetensors" || file.filename() == kConfigFile)
        hash = hash_file(hash, file);
    }
  }
  return {scenario.source.path, scenario.workload.seed, fmt::format("{:016x}", hash)};
}

}  // namespace parity
