#include "scenarios/cases.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

namespace parity {
namespace {

constexpr std::size_t kMaxCases = 100'000;
constexpr Index kMaxCount = 16384;

Dtype read_dtype(const Setting& setting) {
  constexpr std::array<std::string_view, 6> kNames{"fp64",    "fp32",    "bf16",
                                                   "float64", "float32", "bfloat16"};
  constexpr std::array kDtypes{Dtype::fp64, Dtype::fp32, Dtype::bf16};
  return kDtypes.at(setting.choice(kNames) % kDtypes.size());
}

Layout read_layout(Settings keys) {
  Layout layout;
  const auto read_count = [&](const char* name, int& count) {
    if (const auto setting = keys.take(name)) {
      count = static_cast<int>(setting->integer(1, kMaxCount));
    }
  };
  const auto read_choice = [&]<class Kind>(const char* name, const auto& names, Kind& kind) {
    if (const auto setting = keys.take(name)) kind = static_cast<Kind>(setting->choice(names));
  };
  read_count("pp", layout.pp);
  read_count("fsdp", layout.fsdp);
  read_count("tp", layout.tp);
  read_count("microbatches", layout.microbatches);
  read_choice("schedule", kScheduleNames, layout.schedule);
  layout.stages_per_rank = default_stages_per_rank(layout.schedule);
  read_count("stages_per_rank", layout.stages_per_rank);
  if (const auto dtype = keys.take("dtype")) layout.dtype = read_dtype(*dtype);
  read_choice("device", kDeviceNames, layout.device);
  read_choice("transport", kTransportNames, layout.transport);

  keys.take_unimplemented("dp", "1", "replicated data parallelism");
  keys.take_unimplemented("cp", "1", "context parallelism");
  keys.take_unimplemented("cp_method", "\"ring\"", "context parallelism");
  keys.take_unimplemented("sp", "false", "sequence parallelism");
  keys.take_unimplemented("recompute", "false", "activation recompute");
  keys.take_unimplemented("tp_overlap", "false", "overlapped tensor parallelism");
  keys.take_unimplemented("exact", "false", "layout-independent sums");
  keys.take_unimplemented("resume_at", "", "checkpoints");
  keys.take_unimplemented("resume_as", "", "checkpoints");
  keys.reject_unknown();
  return layout;
}

[[noreturn]] void reject_too_many(const Location& where) {
  throw InputError({where, fmt::format("the scenario has over {} cases", kMaxCases),
                    "shorten the lists, or split the scenario"});
}

std::vector<Settings> combinations_of(const Settings& table) {
  Settings single_valued("layout", table.where());
  std::vector<std::pair<std::string, const Setting::List*>> lists;
  for (const auto& [name, setting] : table.entries()) {
    const auto* values = std::get_if<Setting::List>(&setting.value);
    if (values == nullptr) {
      single_valued.set(name, setting);
    } else if (values->empty()) {
      setting.reject("is empty, so it gives no case", "list at least one value, or remove the key");
    } else {
      lists.emplace_back(name, values);
    }
  }
  std::vector<Settings> combinations{single_valued};
  for (const auto& [name, values] : lists) {
    if (combinations.size() * values->size() > kMaxCases) reject_too_many(table.where());
    std::vector<Settings> longer;
    for (const Settings& combination : combinations) {
      for (const Setting& value : *values) longer.emplace_back(combination).set(name, value);
    }
    combinations = std::move(longer);
  }
  return combinations;
}

std::vector<Case> cases_of(const Settings& defaults, const Settings& table,
                           const Workload& workload) {
  Settings merged("layout", table.where());
  merged.set_all(defaults);
  merged.set_all(table);

  std::vector<Case> cases;
  std::optional<Problem> first_problem;
  for (const Settings& keys : combinations_of(merged)) {
    const Layout layout = read_layout(keys);
    Case& added = cases.emplace_back(Case{name_of(layout), layout, table.where()});
    const auto obstacle = find_obstacle(layout, workload);
    if (!obstacle) continue;
    added.skipped = obstacle->cause;
    const auto blamed = table.entries().find(obstacle->key);
    const Location& where = blamed == table.entries().end() ? table.where() : blamed->second.where;
    if (!first_problem) first_problem = Problem{where, obstacle->cause, obstacle->remedy};
  }
  if (first_problem && std::ranges::all_of(cases, [](const Case& c) { return !!c.skipped; })) {
    throw InputError(*first_problem);
  }
  return cases;
}

}  // namespace

std::vector<Case> read_cases(const Settings& defaults, std::span<const Settings> tables,
                             const Workload& workload) {
  // A mistake in a default is one even where every layout overrides it.
  for (const Settings& keys : combinations_of(defaults)) read_layout(keys);

  std::vector<Case> cases;
  std::map<std::string, Location> seen;
  for (const Settings& table : tables) {
    for (Case& next : cases_of(defaults, table, workload)) {
      if (const auto [earlier, fresh] = seen.emplace(next.name, next.where); !fresh) {
        throw InputError({next.where,
                          fmt::format("the case {} is already given at {}", next.name,
                                      to_string(earlier->second)),
                          "remove one of them"});
      }
      cases.push_back(std::move(next));
    }
    if (cases.size() > kMaxCases) reject_too_many(table.where());
  }
  return cases;
}

}  // namespace parity
