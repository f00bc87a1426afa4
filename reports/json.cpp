#include "reports/json.h"

#include <cmath>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace parity {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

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

void add_judgement(const Judgement& judgement, Json& json) {
  Json& findings = json["findings"] = Json::array();
  for (const auto& [subject, explanation, measurement] : judgement.findings()) {
    Json& finding = findings.emplace_back(json_of(subject, measurement));
    finding["ranks"] = explanation.ranks;
    finding["message"] = explanation.message;
  }
  json["findings_omitted"] = judgement.findings_omitted();
  Json& margins = json["margins"] = Json::array();
  for (const auto& [rule, margin] : judgement.margins()) {
    margins.emplace_back(json_of(margin.subject, margin.measurement))["share"] =
        number(margin.measurement.share());
  }
  json["notes"] = judgement.notes();
}

Json json_of(const CaseResult& result) {
  Json json{{"name", result.name},
            {"layout", Json::parse(result.layout_json)},
            {"verdict", name_of(result.verdict())},
            {"reason", text_or_null(result.reason().value_or(""))},
            {"output", text_or_null(result.output)},
            {"evidence", name_of(result.evidence)},
            {"checked_steps", result.checked_steps},
            {"curves", json_of(result.curves)},
            {"reference_curves", json_of(result.reference_curves)},
            {"digest", result.digest ? Json(fmt::format("{:016x}", *result.digest)) : Json()}};
  add_judgement(result.judgement, json);
  json["traces"] = text_or_null(result.traces.value_or("").string());
  json["seconds"] = std::round(result.seconds * 1000) / 1000;
  return json;
}

Json heading(Verdict verdict) {
  return {{"format", kFormat},
          {"version", version()},
          {"verdict", name_of(verdict)},
          {"cases", Json::array()}};
}

// A path need not be UTF-8.
std::string written(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string_view version() { return PARITY_VERSION; }

std::string to_json(const RunResult& result) {
  Json json = heading(result.verdict());
  json["baseline"] = text_or_null(result.baseline.value_or(""));
  for (const CaseResult& one : result.cases) json["cases"].push_back(json_of(one));
  return written(json);
}

std::string to_json(std::string_view format, const Curves& curves,
                    const std::vector<std::string>& notes) {
  return written({{"read_as", format}, {"curves", json_of(curves)}, {"notes", notes}});
}

bool is_result(const Path& file) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(file, absent)) return false;
  const auto top_level = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return depth < 2;
  };
  const Json json = Json::parse(std::ifstream(file), top_level, /*allow_exceptions=*/false);
  return json.contains("format") && json.contains("verdict") && json.contains("cases");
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
