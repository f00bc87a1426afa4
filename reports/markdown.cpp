#include "reports/markdown.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "core/text.h"
#include "reports/markup.h"
#include "reports/stored_result.h"

namespace parity {
namespace markdown {
namespace {

using markup::cell;
using stored::Case;
using stored::Result;
using stored::Verdict;
using Items = std::vector<std::string>;

// What a list may take. All of these, with the heading, stay under a pull request's limit.
struct Room {
  std::size_t items;
  std::size_t bytes;
};
constexpr Room kRoomForCases{40, 10'000};
constexpr Room kRoomForDetails{10, 20'000};
constexpr Room kRoomForMutants{20, 4'000};
constexpr Room kRoomForCommits{20, 4'000};
constexpr Room kRoomForNotes{12, 4'000};
constexpr Room kRoomForPhrases{10, 1'500};
constexpr std::size_t kCausesShown = 3;
constexpr std::size_t kOutputLinesShown = 10;

std::string name(std::string_view text) { return markup::code(text, 200); }
std::string word(std::string_view text) { return markup::prose(text, 40); }
std::string sentence(std::string_view text) { return markup::prose(text, 600); }

// The first items that fit, and how many are left out.
std::string fitted(const Items& items, Room room, std::string_view separator = "") {
  std::string text;
  std::size_t shown = 0;
  for (; shown < std::min(room.items, items.size()); ++shown) {
    if (text.size() + items[shown].size() > room.bytes) break;
    text.append(shown > 0 ? separator : "").append(items[shown]);
  }
  const std::size_t left = items.size() - shown;
  if (left == 0) return text;
  if (!separator.empty()) return fmt::format("{} and {} more", text, left);
  return fmt::format("{}\n… and {} more in `result.json`.\n", text, left);
}

std::string in_a_line(const Items& texts, std::string (*marked_up)(std::string_view)) {
  Items items;
  for (const std::string& text : texts) items.push_back(marked_up(text));
  return fitted(items, kRoomForPhrases, ", ");
}

std::string badge(Verdict verdict) {
  constexpr std::array kSigns{"❌", "⚠️", "❔", "✅", "➖"};
  return fmt::format("{} {}", kSigns.at(static_cast<int>(verdict)), name_of(verdict));
}

std::string tally(const Result& result) {
  using enum Verdict;
  std::string parts;
  const auto add = [&](Index count, std::string_view label) {
    if (count > 0) parts += fmt::format("{} {} {}", parts.empty() ? ":" : ",", count, label);
  };
  for (const Verdict verdict : {fail, error, inconclusive, pass, skipped}) {
    add(std::ranges::count(result.cases, verdict, &Case::verdict), name_of(verdict));
  }
  add(std::ssize(result.pending), "not run");
  return counted(std::ssize(result.cases) + std::ssize(result.pending), "case") + parts;
}

std::string heading(const Result& result) {
  std::string text = fmt::format("## parity{}{}: {}\n\n{}", result.command.empty() ? "" : " ",
                                 word(result.command), badge(result.verdict), tally(result));
  if (!result.baseline.empty()) text += ", against " + name(result.baseline);
  text += ".";
  if (!result.shard.empty()) text += fmt::format(" This is shard {} alone.", word(result.shard));
  text += "\n";
  if (!result.reason.empty()) text += fmt::format("\n**Why:** {}\n", sentence(result.reason));
  if (!result.pending.empty()) {
    text += fmt::format("\n**Not run:** {}\n", in_a_line(result.pending, name));
  }
  return text;
}

std::string last(const stored::Series& series) {
  if (series.empty()) return "–";
  const double value = series.back().value;
  return value > -1e6 && value < 1e6 ? fmt::format("{:.6f}", value) : fmt::format("{:.6g}", value);
}

std::string curve_figures(const Case& one) {
  std::string share = "–";
  if (const auto worst = one.worst_share) {
    share = fmt::format(
        "{} ({})", *worst < 100 ? fmt::format("{:.2f}", *worst) : fmt::format("{:.2g}", *worst),
        cell(word(one.worst_rule)));
  }
  return fmt::format("{} | {} | {} | {}", last(one.loss), last(one.reference_loss),
                     last(one.val_loss), share);
}

std::string plan_figures(const Case& one) {
  return fmt::format("{} | {}", one.bubble ? fmt::format("{:.3g}%", 100 * *one.bubble) : "–",
                     one.peak_bytes ? describe_bytes(*one.peak_bytes) : "–");
}

std::string table(const Result& result) {
  if (result.cases.empty()) return "";
  const bool is_plan = result.command == "plan";
  Items rows;
  for (const Case* one : gravest_first(result)) {
    rows.push_back(fmt::format("| {} | {} | {} | {} |\n", cell(name(one->name)),
                               badge(one->verdict),
                               one->verdict == Verdict::skipped ? "–" : cell(word(one->evidence)),
                               is_plan ? plan_figures(*one) : curve_figures(*one)));
  }
  const std::string figures =
      is_plan ? "Largest bubble | Peak memory of a rank"
              : fmt::format("Last loss | {}'s | Validation loss | Worst share of a limit",
                            result.baseline.empty() ? "Reference" : "Baseline");
  return fmt::format("\n| Case | Verdict | Evidence | {} |\n| --- | --- | --- |{}\n{}", figures,
                     is_plan ? " --: | --: |" : " --: | --: | --: | --- |",
                     fitted(rows, kRoomForCases));
}

std::string image(const Result& result) {
  const auto has_curve = [](const Case& one) { return !one.loss.empty(); };
  if (std::ranges::none_of(result.cases, has_curve)) return "";
  return "\n![The losses, and how far they differ](curves.svg)\n";
}

std::string_view last_lines(std::string_view text) {
  text = trimmed(text);
  std::size_t lines = 0;
  for (std::size_t start = text.size(); start > 0; --start) {
    if (text[start - 1] == '\n' && ++lines == kOutputLinesShown) return text.substr(start);
  }
  return text;
}

std::string reproduction(const Case& one, std::string_view lead) {
  if (one.command.empty()) return "";
  return fmt::format("\n{}:\n\n{}", lead,
                     markup::code_block(markup::one_line(one.command, 3000), 3100));
}

std::string account_of(const Case& one) {
  std::string text = fmt::format("\n### {}: {}\n\n", badge(one.verdict), name(one.name));
  if (!one.reason.empty()) text += fmt::format("- {}\n", sentence(one.reason));
  const std::size_t shown = std::min(kCausesShown, one.causes.size());
  for (std::size_t i = 0; i < shown; ++i) text += fmt::format("- {}\n", sentence(one.causes[i]));
  const Index more = one.findings - static_cast<Index>(shown);
  if (more > 0) text += fmt::format("- and {}\n", counted(more, "more finding"));
  if (const std::string_view lines = last_lines(one.output); !lines.empty()) {
    text += "\nIts last output:\n\n" + markup::code_block(lines, 200);
  }
  return text + reproduction(one, "To reproduce");
}

std::string accounts(const Result& result) {
  const std::vector<const Case*> cases = gravest_first(result);
  Items items;
  for (const Case* one : cases) {
    if (one->verdict < Verdict::pass) items.push_back(account_of(*one));
  }
  if (items.empty() && !cases.empty()) {
    return reproduction(*cases.front(), "To reproduce " + name(cases.front()->name));
  }
  return fitted(items, kRoomForDetails);
}

std::string mutants(const Result& result) {
  if (result.mutants.empty()) return "";
  const auto count = [&](std::string_view outcome) {
    return std::ranges::count(result.mutants, outcome, &stored::Mutant::outcome);
  };
  Items missed;
  for (const stored::Mutant& mutant : result.mutants) {
    if (mutant.outcome != "missed") continue;
    missed.push_back(
        fmt::format("- missed: {} in {}\n", name(mutant.fault), name(mutant.case_name)));
  }
  return fmt::format(
      "\n### Planted faults\n\n{}: {} missed, {} caught, {} within round-off, {} without "
      "effect.\n{}{}",
      counted(std::ssize(result.mutants), "fault"), missed.size(), count("caught"),
      count("round_off"), count("no_effect"), missed.empty() ? "" : "\n",
      fitted(missed, kRoomForMutants));
}

std::string minimal(const Result& result) {
  if (!result.minimal) return "";
  const auto& [scenario, needs] = *result.minimal;
  return fmt::format("\n### The smallest case that fails\n\nIt is in {}.{}\n", name(scenario),
                     needs.empty() ? "" : fmt::format(" It needs {}.", in_a_line(needs, name)));
}

std::string commits(const Result& result) {
  std::string text;
  if (!result.first_bad_commit.empty()) {
    text = fmt::format("\nThe first bad commit is {}.\n", name(result.first_bad_commit));
  } else if (!result.candidates.empty()) {
    text = fmt::format("\nSkipped commits hide the first bad one. It is one of {}.\n",
                       in_a_line(result.candidates, name));
  }
  Items rows;
  for (const auto& [hash, subject, outcome, reason] : result.commits) {
    rows.push_back(fmt::format("| {} | {} | {}{} |\n", cell(name(hash.substr(0, 12))),
                               cell(markup::prose(subject, 100)), cell(word(outcome)),
                               reason.empty() ? "" : ": " + cell(markup::prose(reason, 200))));
  }
  if (!rows.empty()) {
    text += "\n| Commit tried | Subject | Outcome |\n| --- | --- | --- |\n" +
            fitted(rows, kRoomForCommits);
  }
  return text.empty() ? "" : "\n### Commits\n" + text;
}

// Each note once, with the number of cases that it holds for.
std::string notes(const Result& result) {
  struct Holders {
    Index count = 0;
    const Case* latest = nullptr;
  };
  std::map<std::string, Holders> holders;
  for (const Case& one : result.cases) {
    const auto add = [&](const std::string& note) {
      if (std::exchange(holders[note].latest, &one) != &one) ++holders[note].count;
    };
    std::ranges::for_each(one.notes, add);
    if (one.verdict == Verdict::skipped) add("skipped, because " + one.reason);
  }
  Items items;
  for (const auto& [note, cases] : holders) {
    const bool all = cases.count == std::ssize(result.cases);
    items.push_back(
        fmt::format("- {}{}\n", all ? "" : counted(cases.count, "case") + ": ", sentence(note)));
  }
  return items.empty() ? "" : "\n### Notes\n\n" + fitted(items, kRoomForNotes);
}

std::string signature(const Result& result) {
  Items phrases{"parity " + word(result.version)};
  for (const std::string& phrase : result.provenance) phrases.push_back(markup::prose(phrase, 200));
  return fmt::format("\n{}\n", fitted(phrases, kRoomForPhrases, " · "));
}

std::string page(const Result& result) {
  std::string text;
  for (const auto section :
       {heading, mutants, minimal, commits, table, image, accounts, notes, signature}) {
    text += section(result);
  }
  return text;
}

}  // namespace
}  // namespace markdown

std::string to_markdown(std::string_view result_json) {
  return markdown::page(stored::read(result_json));
}

}  // namespace parity
