#include "scenarios/settings.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "core/text.h"

namespace parity {
namespace {

struct Writer {
  std::string operator()(const std::string& text) const { return fmt::format("\"{}\"", text); }
  std::string operator()(const Setting::Opaque& opaque) const { return opaque.text; }
  std::string operator()(const Setting::List& list) const {
    std::vector<std::string> items;
    items.reserve(list.size());
    for (const Setting& item : list) items.push_back(item.written());
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
  std::string operator()(const Setting::Table& table) const {
    std::vector<std::string> items;
    for (const Setting& item : table.entries) items.push_back(item.key + " = " + item.written());
    return fmt::format("{{{}}}", fmt::join(items, ", "));
  }
  template <class Number>
  std::string operator()(Number number) const {
    return fmt::format("{}", number);
  }
};

std::optional<double> as_number(const Setting& setting) {
  if (const auto* whole = std::get_if<Index>(&setting.value)) return static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&setting.value)) return *real;
  return std::nullopt;
}

std::string quote_hint(const Setting& setting) {
  return std::holds_alternative<std::string>(setting.value) ? ", without quotes" : "";
}

}  // namespace

std::string Setting::written() const { return std::visit(Writer{}, value); }

void Setting::reject(const std::string& why, const std::string& remedy) const {
  throw InputError({where, fmt::format("{} = {} {}", key, written(), why), remedy});
}

Index Setting::integer(Index least, Index most) const {
  const std::string remedy =
      fmt::format("write a whole number from {} to {}{}", least, most, quote_hint(*this));
  Index whole = 0;
  if (const auto* exact = std::get_if<Index>(&value)) {
    whole = *exact;
  } else if (const auto real = as_number(*this);
             real && std::abs(*real) < 0x1p53 && *real == std::floor(*real)) {
    whole = static_cast<Index>(*real);
  } else {
    reject("is not a whole number", remedy);
  }
  if (whole < least || whole > most) reject("is out of range", remedy);
  return whole;
}

double Setting::number(bool (*allowed)(double), std::string_view expected) const {
  const std::string remedy = fmt::format("write {}{}", expected, quote_hint(*this));
  const auto real = as_number(*this);
  if (!real) reject("is not a number", remedy);
  if (!allowed(*real)) reject("is out of range", remedy);
  return *real;
}

const std::string& Setting::text() const {
  const auto* string = std::get_if<std::string>(&value);
  if (string == nullptr) reject("is not text", "write it in quotes");
  return *string;
}

const Setting::List& Setting::list() const {
  const auto* items = std::get_if<List>(&value);
  if (items == nullptr) reject("is not a list", "write the values in square brackets");
  return *items;
}

bool Setting::flag() const {
  const std::string word = lowercase(written());  // Python's True arrives as text
  if (word == "true" || word == "\"true\"") return true;
  if (word == "false" || word == "\"false\"") return false;
  reject("is neither true nor false", "write true or false");
}

const Setting::List& Setting::table() const {
  const auto* table = std::get_if<Table>(&value);
  if (table == nullptr) reject("is not a table", "write it like {fsdp = 1, tp = 2}");
  return table->entries;
}

Path Setting::path() const {
  return (where.line > 0 ? Path(where.source).parent_path() : Path()) / text();
}

std::size_t Setting::choice(std::span<const std::string_view> choices,
                            std::string_view or_else) const {
  if (const auto* string = std::get_if<std::string>(&value)) {
    for (std::size_t i = 0; i < choices.size(); ++i) {
      if (lowercase(choices[i]) == lowercase(trimmed(*string))) return i;
    }
  }
  reject("is not supported", fmt::format("choose from \"{}\"{}{}", fmt::join(choices, "\", \""),
                                         or_else.empty() ? "" : ", or name ", or_else));
}

void Settings::set(const std::string& name, Setting setting) {
  setting.key = table_.empty() ? name : fmt::format("{}.{}", table_, name);
  if (auto* items = std::get_if<Setting::List>(&setting.value)) {
    for (Setting& item : *items) item.key = setting.key;
  }
  entries_.insert_or_assign(name, std::move(setting));
}

void Settings::set_all(const Settings& others) {
  for (const auto& [name, setting] : others.entries_) entries_.insert_or_assign(name, setting);
}

std::optional<Setting> Settings::take(const std::string& name) {
  known_.push_back(name);
  auto node = entries_.extract(name);
  if (node.empty()) return std::nullopt;
  return std::move(node.mapped());
}

bool Settings::take_flag(const std::string& name) {
  const auto setting = take(name);
  return setting && setting->flag();
}

void Settings::take_unimplemented(const std::string& name, std::string_view off,
                                  std::string_view feature) {
  const auto setting = take(name);
  known_.pop_back();  // never worth suggesting
  if (!setting || lowercase(setting->written()) == lowercase(off)) return;
  setting->reject(
      fmt::format("asks for {}, which is not implemented", feature),
      off.empty() ? "do without it: remove the key" : fmt::format("do without it: set {}", off));
}

void Settings::reject_unknown() const {
  if (entries_.empty()) return;
  const auto& [name, setting] = *std::ranges::min_element(
      entries_, {}, [](const auto& entry) { return entry.second.where.line; });
  const auto meant = nearest_word(name, known_);
  throw InputError({setting.where, fmt::format("unknown key {}", setting.key),
                    meant
                        ? fmt::format("did you mean {}?", *meant)
                        : fmt::format("remove it; the keys here are {}", fmt::join(known_, ", "))});
}

}  // namespace parity
