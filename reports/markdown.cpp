#include "reports/markdown.h"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "core/text.h"
#include "reports/json.h"
#include "reports/markup.h"
#include "reports/wording.h"

namespace parity {
namespace markdown {
namespace {

using markup::cell;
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
  constexpr std::array kSigns{"✅", "❌", "❔", "➖", "⚠️"};
  return fmt::format("{} {}", kSigns.at(static_cast<int>(verdict)), name_of(verdict));
}

std::string tally(const RunResult& result) {
  std::string parts;
  const auto add = [&](Index count, std::string_view label) {
    if (count > 0) parts += fmt::format("{} {} {}", parts.empty() ? ":" : ",", count, label);
  };
  for (const Verdict verdict : kGravestFirst) add(result.count(verdict), name_of(verdict));
  add(std::ssize(result.pending), "not run");
  return counted(std::ssize(result.cases) + std::ssize(result.pending), "case") + parts;
}

std::string heading(const RunResult& result) {
  std::string text = fmt::format("## parity {}: {}\n\n{}", word(result.command),
                                 badge(result.verdict()), tally(result));
  if (result.baseline) text += ", against " + name(*result.baseline);
  text += ".";
  if (result.shard) text += fmt::format(" This is {} alone.", describe(*result.shard));
  text += "\n";
  if (const auto reason = result.reason())
    text += fmt::format("\n**Why:** {}\n", sentence(*reason));
  if (!result.pending.empty()) {
    text += fmt::format("\n**Not run:** {}\n", in_a_line(result.pending, name));
  }
  return text;
}

std::string last(const Curve& curve) {
  if (curve.empty()) return "–";
  const double value = curve.rbegin()->second;
  return value > -1e6 && value < 1e6 ? fmt::format("{:.6f}", value) : fmt::format("{:.6g}", value);
}

std::string curve_figures(const CaseResult& one) {
  return fmt::format("{} | {} | {} | {}", last(one.curves[Metric::loss]),
                     last(one.reference_curves[Metric::loss]), last(one.curves[Metric::val_loss]),
                     worst_share_of(one.judgement).value_or("–"));
}

std::string plan_figures(const CaseResult& one) {
  if (one.ranks.empty()) return "– | –";
  const Index peak = std::ranges::max_element(one.ranks, {}, &RankPlan::peak_bytes)->peak_bytes;
  return fmt::format("{:.3g}% | {}",
                     100 * std::ranges::max_element(one.ranks, {}, &RankPlan::bubble)->bubble,
                     describe_bytes(static_cast<double>(peak)));
}

std::string table(const RunResult& result) {
  if (result.cases.empty()) return "";
  const bool is_plan = result.command == "plan";
  Items rows;
  for (const CaseResult* one : gravest_first(result)) {
    rows.push_back(fmt::format("| {} | {} | {} | {} |\n", cell(name(one->name)),
                               badge(one->verdict()), one->skipped ? "–" : name_of(one->evidence),
                               is_plan ? plan_figures(*one) : curve_figures(*one)));
  }
  const std::string figures =
      is_plan ? "Largest bubble | Peak memory of a rank"
              : fmt::format("Last loss | {}'s | Validation loss | Worst share of a limit",
                            result.baseline ? "Baseline" : "Reference");
  return fmt::format("\n| Case | Verdict | Evidence | {} |\n| --- | --- | --- |{}\n{}", figures,
                     is_plan ? " --: | --: |" : " --: | --: | --: | --- |",
                     fitted(rows, kRoomForCases));
}

std::string image(const RunResult& result) {
  const auto has_curve = [](const CaseResult& one) { return !one.curves[Metric::loss].empty(); };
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

std::string reproduction(const CaseResult& one, std::string_view lead) {
  if (one.command.empty()) return "";
  return fmt::format("\n{}:\n\n{}", lead,
                     markup::code_block(markup::one_line(one.command, 3000), 3100));
}

std::string account_of(const CaseResult& one) {
  std::string text = fmt::format("\n### {}: {}\n\n", badge(one.verdict()), name(one.name));
  if (const auto reason = one.reason()) text += fmt::format("- {}\n", sentence(*reason));
  const Items causes = causes_of(one.judgement);
  const std::size_t shown = std::min(kCausesShown, causes.size());
  for (std::size_t i = 0; i < shown; ++i) text += fmt::format("- {}\n", sentence(causes[i]));
  const Index more = one.judgement.count() - static_cast<Index>(shown);
  if (more > 0) text += fmt::format("- and {}\n", counted(more, "more finding"));
  if (const std::string_view lines = last_lines(one.output); !lines.empty()) {
    text += "\nIts last output:\n\n" + markup::code_block(lines, 200);
  }
  return text + reproduction(one, "To reproduce");
}

std::string accounts(const RunResult& result) {
  const std::vector<const CaseResult*> cases = gravest_first(result);
  Items items;
  for (const CaseResult* one : cases) {
    if (is_graver(one->verdict(), Verdict::pass)) items.push_back(account_of(*one));
  }
  if (items.empty() && !cases.empty()) {
    return reproduction(*cases.front(), "To reproduce " + name(cases.front()->name));
  }
  return fitted(items, kRoomForDetails);
}

std::string mutants(const RunResult& result) {
  using enum Mutant::Outcome;
  if (result.mutants.empty()) return "";
  Items items;
  for (const Mutant& mutant : result.mutants) {
    if (mutant.outcome() != missed) continue;
    items.push_back(
        fmt::format("- missed: {} in {}\n", name(mutant.fault), name(mutant.case_name)));
  }
  return fmt::format(
      "\n### Planted faults\n\n{}: {} missed, {} caught, {} within round-off, {} without "
      "effect.\n{}{}",
      counted(std::ssize(result.mutants), "fault"), items.size(), result.count(caught),
      result.count(round_off), result.count(no_effect), items.empty() ? "" : "\n",
      fitted(items, kRoomForMutants));
}

std::string minimal(const RunResult& result) {
  if (!result.minimal) return "";
  const Items& needs = result.minimal->needs;
  return fmt::format("\n### The smallest case that fails\n\nIt is in {}.{}\n",
                     name(result.minimal->scenario),
                     needs.empty() ? "" : fmt::format(" It needs {}.", in_a_line(needs, name)));
}

std::string commits(const RunResult& result) {
  if (!result.history) return "";
  const auto& [tried, candidates] = *result.history;
  std::string text;
  if (candidates.size() == 1) {
    text = fmt::format("\nThe first bad commit is {}.\n", name(candidates.front()));
  } else if (!candidates.empty()) {
    text = fmt::format("\nSkipped commits hide the first bad one. It is one of {}.\n",
                       in_a_line(candidates, name));
  }
  Items rows;
  for (const auto& [hash, subject, outcome, reason] : tried) {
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

std::string remarks(std::string_view title, const std::map<std::string, Index>& counts,
                    const RunResult& result) {
  Items items;
  for (const auto& [remark, count] : counts) {
    const bool all = count == std::ssize(result.cases);
    items.push_back(
        fmt::format("- {}{}\n", all ? "" : counted(count, "case") + ": ", sentence(remark)));
  }
  return items.empty() ? "" : fmt::format("\n### {}\n\n{}", title, fitted(items, kRoomForNotes));
}

std::string coverage(const RunResult& result) {
  return remarks("Coverage", count_coverages(result), result);
}

std::string notes(const RunResult& result) {
  std::map<std::string, Index> counts = count_notes(result);
  for (const CaseResult& one : result.cases) {
    if (const auto& cause = one.skipped) ++counts["skipped, because " + *cause];
  }
  return remarks("Notes", counts, result);
}

std::string signature(const RunResult& result) {
  Items phrases{"parity " + word(result.version.empty() ? version() : result.version)};
  const auto add = [&](const std::string& phrase) {
    phrases.push_back(markup::prose(phrase, 200));
  };
  std::ranges::for_each(describe_environment(result.environment_json), add);
  for (const ScenarioMark& scenario : result.scenarios)
    add(fmt::format("{} with seed {}", scenario.path, scenario.seed));
  return fmt::format("\n{}\n", fitted(phrases, kRoomForPhrases, " · "));
}

std::string page(const RunResult& result) {
  std::string text;
  for (const auto section :
       {heading, mutants, minimal, commits, table, image, accounts, coverage, notes, signature}) {
    text += section(result);
  }
  return text;
}

}  // namespace
}  // namespace markdown

std::string to_markdown(const RunResult& result) { return markdown::page(result); }

}  // namespace parity
