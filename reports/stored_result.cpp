#include "reports/stored_result.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "reports/markup.h"

namespace parity::stored {
namespace {

constexpr std::array<std::string_view, 5> kVerdictNames{"fail", "error", "inconclusive", "pass",
                                                        "skipped"};

// A value that may be absent or of another type, as in the results of other versions.
class Value {
 public:
  explicit Value(const nlohmann::json* json = nullptr) : json_(json) {}

  bool exists() const { return json_ != nullptr && !json_->is_null(); }
  bool is_false() const { return exists() && json_->is_boolean() && !json_->get<bool>(); }

  Value operator[](const char* key) const {
    if (!exists()) return Value();
    const auto found = json_->find(key);
    return Value(found == json_->end() ? nullptr : &*found);
  }

  std::vector<Value> items() const {
    std::vector<Value> all;
    if (!exists() || !json_->is_array()) return all;
    for (const nlohmann::json& item : *json_) all.emplace_back(&item);
    return all;
  }

  std::string text() const {
    if (!exists()) return "";
    if (json_->is_number_unsigned()) return std::to_string(json_->get<std::uint64_t>());
    if (json_->is_number_integer()) return std::to_string(json_->get<std::int64_t>());
    return json_->is_string() ? *json_->get_ptr<const std::string*>() : "";
  }

  std::vector<std::string> texts() const {
    std::vector<std::string> all;
    for (const Value item : items()) all.push_back(item.text());
    return all;
  }

  std::optional<double> number() const {
    if (!exists()) return std::nullopt;
    if (json_->is_number()) return json_->get<double>();
    if (text() == "inf") return HUGE_VAL;
    return text() == "-inf" ? -HUGE_VAL : std::nan("");
  }

  int count() const {
    const double value = number().value_or(0);
    return value > 0 ? static_cast<int>(std::min(value, 1e9)) : 0;
  }

 private:
  const nlohmann::json* json_;
};

Verdict verdict_in(Value value) {
  const auto* found = std::ranges::find(kVerdictNames, value.text());
  if (found == kVerdictNames.end()) return Verdict::error;
  return static_cast<Verdict>(found - kVerdictNames.begin());
}

Series series_in(Value points) {
  Series series;
  for (const Value point : points.items()) {
    const std::vector<Value> pair = point.items();
    if (pair.size() != 2) continue;
    const double step = pair[0].count();
    if (!series.empty() && step <= series.back().step) continue;
    series.push_back({step, pair[1].number().value_or(std::nan(""))});
  }
  return series;
}

std::string sentence_of(Value finding) {
  if (!finding.exists()) return "";
  std::vector<int> ranks;
  for (const Value rank : finding["ranks"].items()) ranks.push_back(rank.count());
  const int step = finding["step"].count();
  return fmt::format("{}, {}{}: {}", step == 0 ? "before step 1" : fmt::format("step {}", step),
                     finding["check"].text(), ranks.empty() ? "" : ", " + describe_ranks(ranks),
                     finding["message"].text());
}

// A pass says less where tensors were compared at some steps only.
void note_unchecked_steps(Value json, Case& one) {
  if (one.verdict != Verdict::pass || one.evidence != "tensors") return;
  std::string steps;
  std::size_t checked = 0;
  for (const Value step : json["checked_steps"].items()) {
    steps += (steps.empty() ? "" : ", ") + step.text();
    if (step.count() > 0) ++checked;
  }
  if (checked >= one.loss.size()) return;
  one.notes.push_back(
      fmt::format("tensors were compared at steps {} of {}; check.steps = \"all\" compares all",
                  steps, one.loss.size()));
}

Case case_in(Value json) {
  Case one{.name = json["name"].text(),
           .verdict = verdict_in(json["verdict"]),
           .reason = json["reason"].text(),
           .evidence = json["evidence"].text(),
           .output = json["output"].text(),
           .command = json["command"].text(),
           .findings = json["findings_omitted"].count(),
           .notes = json["notes"].texts(),
           .loss = series_in(json["curves"]["loss"]),
           .reference_loss = series_in(json["reference_curves"]["loss"]),
           .loss_limit = series_in(json["limits"]["loss"]),
           .val_loss = series_in(json["curves"]["val_loss"]),
           .seconds = json["seconds"].number().value_or(0)};
  for (const Value finding : json["findings"].items()) {
    ++one.findings;
    if (!finding["follows"].exists()) one.causes.push_back(sentence_of(finding));
  }
  for (const Value margin : json["margins"].items()) {
    const std::optional<double> share = margin["share"].number();
    if (share <= one.worst_share) continue;
    one.worst_share = share && std::isnan(*share) ? HUGE_VAL : share;
    one.worst_rule = margin["rule"].text();
  }
  for (const Value rank : json["ranks"].items()) {
    one.bubble = std::max(one.bubble, rank["bubble"].number());
    one.peak_bytes = std::max(one.peak_bytes, rank["peak_bytes"].number());
  }
  return one;
}

std::string reason_in(Value json) {
  const Value error = json["error"];
  if (!error.exists()) return json["reason"].text();
  return fmt::format("{}: {}; fix: {}", to_string({error["source"].text(), error["line"].count()}),
                     error["cause"].text(), error["remedy"].text());
}

std::vector<std::string> provenance_in(Value json) {
  std::vector<std::string> phrases;
  const Value commit = json["environment"]["commit"];
  if (commit.exists()) phrases.push_back("built from " + commit.text());
  if (const Value machine = json["environment"]["machine"]; machine.exists()) {
    phrases.push_back(fmt::format("{}, {}", machine["processor"].text(),
                                  counted(machine["cores"].count(), "core")));
  }
  for (const Value scenario : json["scenarios"].items()) {
    const Value seed = scenario["seed"];
    phrases.push_back(scenario["path"].text() + (seed.exists() ? " with seed " + seed.text() : ""));
  }
  return phrases;
}

void read_searches(Value json, Result& result) {
  for (const Value mutant : json["mutants"].items()) {
    result.mutants.push_back({mutant["fault"].text(), mutant["outcome"].text(),
                              mutant["case"].text(), sentence_of(mutant["finding"])});
  }
  if (const Value minimal = json["minimal"]; minimal.exists()) {
    result.minimal = {minimal["scenario"].text(), minimal["needs"].texts()};
  }
  result.first_bad_commit = json["commit"].text();
  result.candidates = json["candidates"].texts();
  for (const Value commit : json["commits"].items()) {
    result.commits.push_back({commit["commit"].text(), commit["subject"].text(),
                              commit["outcome"].text(), commit["reason"].text()});
  }
}

}  // namespace

std::string_view name_of(Verdict verdict) { return kVerdictNames.at(static_cast<int>(verdict)); }

Result read(std::string_view result_json) {
  const auto document =
      nlohmann::json::parse(markup::valid_utf8(result_json), nullptr, /*allow_exceptions=*/false);
  const Value json(&document);
  if (!json["verdict"].exists() || !json["cases"].exists()) {
    throw InputError({{"result.json"},
                      "this is not a whole result of parity",
                      "run the command that wrote it again"});
  }
  Result result{.version = json["version"].text(),
                .command = json["command"].text(),
                .verdict = verdict_in(json["verdict"]),
                .reason = reason_in(json),
                .baseline = json["baseline"].text(),
                .provenance = provenance_in(json),
                .pending = json["pending"].texts()};
  if (const Value shard = json["shard"]; shard.exists()) {
    result.shard = shard["index"].text() + "/" + shard["count"].text();
  }
  if (json["finished"].is_false() || !result.pending.empty()) {
    result.verdict = std::min(result.verdict, Verdict::error);
    if (result.reason.empty()) result.reason = "the run did not finish";
  }
  for (const Value one : json["cases"].items()) {
    result.cases.push_back(case_in(one));
    if (result.baseline.empty()) note_unchecked_steps(one, result.cases.back());
  }
  read_searches(json, result);
  return result;
}

std::vector<const Case*> gravest_first(const Result& result) {
  std::vector<const Case*> cases;
  for (std::size_t verdict = 0; verdict < kVerdictNames.size(); ++verdict) {
    for (const Case& one : result.cases) {
      if (one.verdict == static_cast<Verdict>(verdict)) cases.push_back(&one);
    }
  }
  return cases;
}

}  // namespace parity::stored
