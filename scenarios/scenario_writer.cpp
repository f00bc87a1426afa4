#include "scenarios/scenario_writer.h"

#include <fmt/format.h>

namespace parity {
namespace {

using TomlKeys = std::map<std::string, std::string>;  // with their values as they are written

std::string toml_text(std::string_view text) { return to_toml({.value = std::string(text)}); }

std::string toml_path(const Path& path) {
  return toml_text(std::filesystem::absolute(path).string());
}

TomlKeys toml_keys(const Settings& table) {
  TomlKeys keys;
  for (const auto& [name, setting] : table.entries()) {
    keys[name] =
        name == "seed_dir" || name == "tokens" ? toml_path(setting.path()) : to_toml(setting);
  }
  return keys;
}

TomlKeys toml_keys(const Layout& layout) {
  TomlKeys keys;
  for (const LayoutKey& key : layout_keys()) keys[key.name] = to_toml(key.get(layout));
  return keys;
}

// A schedule has defaults of its own for these, so they are stated with it.
bool goes_with_schedule(const std::string& key) {
  return key == "stages_per_rank" || key == "pp" || key == "microbatches";
}

TomlKeys changed_keys(const Layout& from, const Layout& to) {
  const TomlKeys before = toml_keys(from);
  TomlKeys keys = toml_keys(to);
  const bool same_schedule = before.at("schedule") == keys.at("schedule");
  std::erase_if(keys, [&](const auto& key) {
    return key.second == before.at(key.first) && (same_schedule || !goes_with_schedule(key.first));
  });
  return keys;
}

std::string assignments(const TomlKeys& keys, std::string_view between) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : keys) parts.push_back(fmt::format("{} = {}", name, value));
  return fmt::format("{}", fmt::join(parts, between));
}

TomlKeys toml_keys(const Case& one) {
  TomlKeys keys = changed_keys({}, one.layout);
  keys["dtype"] = toml_text(name_of(one.layout.dtype));
  if (!one.resume) return keys;
  keys["resume_at"] = std::to_string(one.resume->at);
  const TomlKeys changes = changed_keys(one.layout, one.resume->layout);
  if (!changes.empty()) keys["resume_as"] = fmt::format("{{{}}}", assignments(changes, ", "));
  return keys;
}

}  // namespace

std::string write_scenario(const Scenario& scenario, const Case& one) {
  const ScenarioFile file = parse_scenario_file(scenario.source);
  TomlKeys top = toml_keys(file.top);
  top["seed"] = std::to_string(scenario.workload.seed);
  std::string text = assignments(top, "\n") + "\n";
  for (const std::string table : {"model", "data", "training", "check", "trainer"}) {
    TomlKeys keys = toml_keys(file.tables.at(table));
    if (table == "trainer" && scenario.trainer)
      keys["folder"] = toml_path(scenario.trainer->folder);
    if (!keys.empty()) text += fmt::format("\n[{}]\n{}\n", table, assignments(keys, "\n"));
  }
  return text + fmt::format("\n[[layout]]\n{}\n", assignments(toml_keys(one), "\n"));
}

}  // namespace parity
