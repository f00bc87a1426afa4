#include "reports/json.h"

#include <cmath>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace parity {
namespace {

using Json = nlohmann::ordered_json;

// JSON has no numbers that are not finite.
Json number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

Json json_of(const Curves& curves) {
  Json json;
  for (const Metric metric : kMetrics) {
    Json& points = json[name_of(metric)] = Json::array();
    for (const auto& [step, value] : curves[metric]) points.push_back({step, number(value)});
  }
  return json;
}

Json json_of(const Subject& subject, const std::optional<Measurement>& m) {
  return {{"check", name_of(subject.check)},
          {"step", subject.step},
          {"tensor", text_or_null(subject.tensor)},
          {"kind", subject.kind ? Json(name_of(*subject.kind)) : Json()},
          {"site", text_or_null(subject.site)},
          {"rule", m ? Json(name_of(m->rule)) : Json()},
          {"error", m ? number(m->error) : Json()},
          {"limit", m ? number(m->limit) : Json()}};
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json json_of(const Finding& finding) {
  Json json = json_of(finding.subject, finding.measurement);
  json["ranks"] = finding.explanation.ranks;
  json["message"] = finding.explanation.message;
  json["patterns"] = finding.explanation.patterns;
  json["follows"] = or_null(finding.follows);
  return json;
}

void add_coverage(const Coverage& coverage, Json& json) {
  Json left_out = Json::array();
  for (const auto& [what, why] : coverage.left_out)
    left_out.push_back({{"what", what}, {"why", why}});
  json["coverage"] = {{"steps", coverage.last_step},
                      {"by_tensors", coverage.by_tensors.runs()},
                      {"by_curves", coverage.by_curves_alone().runs()},
                      {"not_judged", coverage.not_judged().runs()},
                      {"left_out", left_out}};

  std::set<int> steps;
  for (const auto& [block, by_step] : coverage.shares) {
    for (const auto& [step, share] : by_step) steps.insert(step);
  }
  Json values = Json::array();
  for (const std::string& block : coverage.blocks) {
    const std::map<int, double>& shares = coverage.shares.at(block);
    Json& row = values.emplace_back(Json::array());
    for (const int step : steps)
      row.push_back(shares.contains(step) ? number(shares.at(step)) : Json());
  }
  json["shares"] = steps.empty()
                       ? Json()
                       : Json{{"blocks", coverage.blocks}, {"steps", steps}, {"values", values}};

  Json& agreement = json["agreement"] = Json::array();
  for (const auto& [kind, seen] : coverage.agreement) {
    agreement.push_back({{"kind", kind},
                         {"dtypes", seen.dtypes},
                         {"checked", seen.checked},
                         {"wrong_dtype", seen.wrong_dtype},
                         {"wrong_shape", seen.wrong_shape}});
  }
}

void add_plan(const CaseResult& result, Json& json) {
  Json& timeline = json["timeline"];
  for (const std::vector<TimedAction>& actions : result.timeline) {
    const auto rounded = [](double time) { return std::round(time * 1e6) / 1e6; };
    Json& row = timeline.emplace_back(Json::array());
    for (const auto& [action, start, end] : actions)
      row.push_back({action, rounded(start), rounded(end)});
  }
  Json& ranks = json["ranks"] = Json::array();
  for (const RankPlan& plan : result.ranks) {
    ranks.push_back({{"rank", ranks.size()},
                     {"bubble", plan.bubble},
                     {"peak_bytes", plan.peak_bytes},
                     {"sent_bytes", plan.sent_bytes}});
  }
}

void add_judgement(const Judgement& judgement, Json& json) {
  Json& findings = json["findings"] = Json::array();
  for (const Finding& finding : judgement.findings()) findings.push_back(json_of(finding));
  json["findings_omitted"] = judgement.findings_omitted();
  Json& margins = json["margins"] = Json::array();
  for (const auto& [rule, margin] : judgement.margins()) {
    margins.emplace_back(json_of(margin.subject, margin.measurement))["share"] =
        number(margin.measurement.share());
  }
  json["notes"] = judgement.notes();
  add_coverage(judgement.coverage(), json);
}

Json json_of(const CaseResult& result) {
  Json json{{"name", result.name},
            {"number", result.number > 0 ? Json(result.number) : Json()},
            {"layout", Json::parse(result.layout_json)},
            {"seed", or_null(result.seed)},
            {"command", text_or_null(result.command)},
            {"verdict", name_of(result.verdict())},
            {"reason", text_or_null(result.reason().value_or(""))},
            {"output", text_or_null(result.output)},
            {"evidence", name_of(result.evidence)},
            {"checked_steps", result.checked_steps},
            {"curves", json_of(result.curves)},
            {"reference_curves", json_of(result.reference_curves)},
            {"limits", json_of(result.limits)},
            {"digest", result.digest ? Json(fmt::format("{:016x}", *result.digest)) : Json()},
            {"exact_group", text_or_null(result.exact_group)}};
  add_judgement(result.judgement, json);
  add_plan(result, json);
  json["traces"] = text_or_null(result.traces.value_or("").string());
  json["seconds"] = std::round(result.seconds * 1000) / 1000;
  return json;
}

Json json_of(const Mutant& mutant) {
  return {{"fault", mutant.fault},
          {"outcome", name_of(mutant.outcome())},
          {"change", kChangeNames.at(static_cast<int>(mutant.change))},
          {"case", mutant.case_name},
          {"verdict", name_of(mutant.verdict)},
          {"finding", mutant.finding ? json_of(*mutant.finding) : Json()}};
}

void add_bisection(const RunResult& result, Json& json) {
  if (const auto& minimal = result.minimal) {
    json["minimal"] = {{"layout", Json::parse(minimal->layout_json)},
                       {"scenario", minimal->scenario},
                       {"steps", minimal->steps},
                       {"layers", minimal->layers},
                       {"needs", minimal->needs},
                       {"runs", minimal->runs}};
  }
  if (!result.history) return;
  const auto& [tried, candidates] = *result.history;
  json["commit"] = candidates.size() == 1 ? Json(candidates.front()) : Json();
  json["candidates"] = candidates.size() == 1 ? Json::array() : Json(candidates);
  for (const auto& [hash, subject, outcome, reason] : tried) {
    json["commits"].push_back({{"commit", hash},
                               {"subject", subject},
                               {"outcome", outcome},
                               {"reason", text_or_null(reason)}});
  }
}

Json heading(Verdict verdict) {
  return {{"format", kResultFormat},
          {"version", version()},
          {"verdict", name_of(verdict)},
          {"cases", Json::array()}};
}

Json json_of(const RunResult& result) {
  Json json = heading(result.verdict());
  if (!result.version.empty()) json["version"] = result.version;
  json.erase("cases");  // they go last, being long
  json["reason"] = or_null(result.reason());
  json["command"] = result.command;
  json["finished"] = result.pending.empty();
  json["pending"] = result.pending;
  json["shard"] =
      result.shard ? Json{{"index", result.shard->index}, {"count", result.shard->count}} : Json();
  json["cases_in_all_shards"] = result.cases_in_all_shards;
  json["baseline"] = or_null(result.baseline);
  json["environment"] = Json::parse(result.environment_json);
  Json& scenarios = json["scenarios"] = Json::array();
  for (const auto& [path, seed, hash, trainer] : result.scenarios)
    scenarios.push_back(
        {{"path", path}, {"seed", seed}, {"hash", hash}, {"trainer", text_or_null(trainer)}});
  add_bisection(result, json);

  json["cases"] = Json::array();
  for (const CaseResult& one : result.cases) json["cases"].push_back(json_of(one));
  if (result.command == "mutate") json["mutants"] = Json::array();
  for (const Mutant& mutant : result.mutants) json["mutants"].push_back(json_of(mutant));
  return json;
}

// A path need not be UTF-8.
std::string written(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string_view version() { return PARITY_VERSION; }

std::string to_json(const RunResult& result) { return written(json_of(result)); }
std::string to_compact_json(const RunResult& result) { return written(json_of(result), -1); }

std::string to_json(std::string_view format, const Curves& curves,
                    const std::vector<std::string>& notes) {
  return written({{"read_as", format}, {"curves", json_of(curves)}, {"notes", notes}});
}

std::string to_json(const Problem& problem) {
  Json json = heading(Verdict::error);
  json["error"] = {{"source", problem.where.source},
                   {"line", problem.where.line > 0 ? Json(problem.where.line) : Json()},
                   {"cause", problem.cause},
                   {"remedy", problem.remedy}};
  return written(json);
}

}  // namespace parity
