#include "scenarios/scenario_file.h"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <toml++/toml.h>

#include "core/text.h"

namespace parity {
namespace {

std::vector<std::string> table_names() {
  return {"model", "data", "training", "check", "defaults", "trainer"};
}

// A value from the command line stays at its argument; one from a file gets its line.
Setting to_setting(const toml::node& node, Location where) {
  if (where.line > 0) where.line = static_cast<int>(node.source().begin.line);
  Setting setting{.where = where};
  if (const auto* array = node.as_array()) {
    Setting::List items;
    for (const toml::node& item : *array) items.push_back(to_setting(item, where));
    setting.value = std::move(items);
  } else if (const auto* table = node.as_table()) {
    Setting::Table keyed;
    for (const auto& [key, item] : *table) {
      keyed.entries.emplace_back(to_setting(item, where)).key = key.str();
    }
    setting.value = std::move(keyed);
  } else if (const auto* text = node.as_string()) {
    setting.value = text->get();
  } else if (const auto* whole = node.as_integer()) {
    setting.value = whole->get();
  } else if (const auto* real = node.as_floating_point()) {
    setting.value = real->get();
  } else if (const auto* truth = node.as_boolean()) {
    setting.value = truth->get();
  } else {
    setting.value = Setting::Opaque{"(a date or time)"};
  }
  return setting;
}

Location place_of(const toml::node& node, const Path& path) {
  return {path.string(), std::max(1, static_cast<int>(node.source().begin.line))};
}

Settings to_settings(const std::string& name, const toml::table& table, const Path& path) {
  Settings settings(name, place_of(table, path));
  for (const auto& [key, node] : table) {
    settings.set(std::string(key.str()), to_setting(node, place_of(node, path)));
  }
  return settings;
}

[[noreturn]] void reject_table(const std::string& name, const Location& where) {
  std::vector<std::string> known = table_names();
  known.emplace_back("layout");
  const auto meant = nearest_word(name, known);
  throw InputError({where, fmt::format("unknown table {}", name),
                    meant ? fmt::format("did you mean {}?", *meant)
                          : fmt::format("the tables are {}", fmt::join(known, ", "))});
}

// toml++ bounds the nesting of values, but recurses for each part of a dotted key.
std::optional<int> line_with_too_many_dots(std::string_view text) {
  constexpr int kMostDots = 1000;
  int line = 1;
  int dots = 0;
  for (const char c : text) {
    line += c == '\n' ? 1 : 0;
    dots = c == '\n' ? 0 : dots + (c == '.' ? 1 : 0);
    if (dots > kMostDots) return line;
  }
  return std::nullopt;
}

toml::table parse_toml(const std::string& text, const Path& path) {
  if (const auto line = line_with_too_many_dots(text)) {
    throw InputError({{path.string(), *line},
                      "this line has over 1,000 dots, as a key that nests too deep would",
                      "shorten the key, or break the line"});
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw InputError({{path.string(), static_cast<int>(error.source().begin.line)},
                      fmt::format("this is not valid TOML: {}", error.description()),
                      "write each line as key = value, each key once, with text in \"quotes\""});
  }
}

std::pair<std::string, Setting> parse_assignment(std::string_view text, const Location& where,
                                                 std::string_view example);

// TOML, except that text needs no quotes: the shell would eat them.
Setting parse_value(std::string_view text, const Location& where) {
  constexpr Index kMostBrackets = 1000;  // bounds the recursion
  const bool is_list = text.starts_with('[') && text.ends_with(']');
  const bool is_table = text.starts_with('{') && text.ends_with('}');
  if ((is_list || is_table) &&
      std::ranges::count(text, '[') + std::ranges::count(text, '{') <= kMostBrackets) {
    Setting::List items;
    for (const std::string& item : split_list(text.substr(1, text.size() - 2))) {
      if (item.empty()) continue;
      auto [key, setting] = is_list ? std::pair(std::string(), parse_value(item, where))
                                    : parse_assignment(item, where, "{fsdp=1,tp=2}");
      items.emplace_back(std::move(setting)).key = key;
    }
    if (is_table) return {.where = where, .value = Setting::Table{std::move(items)}};
    return {.where = where, .value = std::move(items)};
  }
  if (line_with_too_many_dots(text)) return {.where = where, .value = std::string(text)};
  try {
    const toml::table table = toml::parse(fmt::format("value = {}", text));
    if (table.size() == 1) return to_setting(*table.get("value"), where);
  } catch (const toml::parse_error&) {  // NOLINT(bugprone-empty-catch): then it is bare text
  }
  return {.where = where, .value = std::string(text)};
}

std::pair<std::string, Setting> parse_assignment(std::string_view text, const Location& where,
                                                 std::string_view example) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos || trimmed(text.substr(0, equals)).empty()) {
    throw InputError({where, fmt::format("\"{}\" is not of the form key=value", text),
                      fmt::format("write it like {}", example)});
  }
  return {std::string(trimmed(text.substr(0, equals))),
          parse_value(trimmed(text.substr(equals + 1)), where)};
}

void apply_set(const std::string& argument, ScenarioFile& file) {
  const Location where("--set " + argument);
  auto [key, setting] = parse_assignment(argument, where, "--set training.steps=3");
  const std::size_t dot = key.find('.');
  if (dot == std::string::npos) return file.top.set(key, std::move(setting));

  const std::string table = key.substr(0, dot);
  const std::string name = key.substr(dot + 1);
  if (table == "layout") {
    for (Settings& layout : file.layouts) layout.set(name, setting);
  } else if (file.tables.contains(table)) {
    file.tables.at(table).set(name, std::move(setting));
  } else {
    reject_table(table, where);
  }
}

void add_entry(const std::string& name, const toml::node& node, const Path& path,
               ScenarioFile& file) {
  const Location where = place_of(node, path);
  if (name == "layout") {
    if (!node.is_array_of_tables()) {
      throw InputError({where, "layout is not a list of tables", "start each with [[layout]]"});
    }
    for (const toml::node& layout : *node.as_array()) {
      file.layouts.push_back(to_settings(name, *layout.as_table(), path));
    }
  } else if (file.tables.contains(name)) {
    if (!node.is_table()) {
      throw InputError({where, fmt::format("{} is not a table", name),
                        fmt::format("write [{}] on a line, and its keys below", name)});
    }
    file.tables.at(name) = to_settings(name, *node.as_table(), path);
  } else if (node.is_table() || node.is_array_of_tables()) {
    reject_table(name, where);
  } else {
    file.top.set(name, to_setting(node, where));
  }
}

}  // namespace

std::string to_toml(const Setting& setting) {
  if (const auto* text = std::get_if<std::string>(&setting.value)) {
    const toml::value value(*text);
    toml::toml_formatter quoted(value, toml::format_flags::allow_unicode_strings);
    std::ostringstream out;
    out << quoted;
    return out.str();
  }
  const auto* list = std::get_if<Setting::List>(&setting.value);
  if (list == nullptr) return setting.written();
  std::vector<std::string> items;
  for (const Setting& item : *list) items.push_back(to_toml(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

Settings parse_key_list(const std::string& text, Settings keys, std::string_view example) {
  for (const std::string& part : split_list(text)) {
    auto [name, setting] = parse_assignment(part, keys.where(), example);
    if (keys.entries().contains(name)) {
      throw InputError(
          {keys.where(), fmt::format("{} is given twice", name), "give each key once"});
    }
    keys.set(name, std::move(setting));
  }
  return keys;
}

ScenarioFile parse_scenario_file(const ScenarioSource& source) {
  const Path path = source.path;
  const Overrides& overrides = source.overrides;
  ScenarioFile file{.top = {"", path.string()}};
  for (const std::string& name : table_names()) file.tables[name] = {name, path.string()};
  const toml::table document = parse_toml(source.text, path);
  if (document.empty() && overrides.layouts.empty() && overrides.sets.empty()) {
    throw InputError({source.path, "the scenario is empty, so a pass would mean nothing",
                      "add a [[layout]] table, or give --layout"});
  }
  for (const auto& [key, node] : document) add_entry(std::string(key.str()), node, path, file);

  if (!overrides.layouts.empty()) file.layouts.clear();
  for (const std::string& layout : overrides.layouts) {
    file.layouts.push_back(
        parse_key_list(layout, {"layout", "--layout " + layout}, "--layout fsdp=2,tp=2"));
  }
  if (file.layouts.empty()) file.layouts.emplace_back("layout", path.string());
  for (const std::string& set : overrides.sets) apply_set(set, file);
  return file;
}

}  // namespace parity
