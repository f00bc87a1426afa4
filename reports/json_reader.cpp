#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "reports/json.h"

namespace parity {
namespace {

using Stored = nlohmann::ordered_json;

constexpr int kMostResultDepth = 32;
constexpr std::uintmax_t kMostResultBytes = 2'000'000'000;

// Null where an earlier version did not write the field.
Stored take(Stored& object, const char* key) {
  return object.contains(key) ? std::move(object[key]) : Stored();
}

template <class Value>
std::optional<Value> optional_of(const Stored& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<Value>());
}

template <class Value>
void read_field(Stored& object, const char* key, Value& value) {
  if (const Stored json = take(object, key); !json.is_null()) json.get_to(value);
}

template <class Enum>
Enum enum_of(const Stored& json, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, json.get<std::string>());
  if (found == names.end()) throw std::invalid_argument(json.dump() + " means nothing here");
  return static_cast<Enum>(found - names.begin());
}

double number_of(const Stored& json) {
  return json.is_string() ? std::stod(json.get<std::string>()) : json.get<double>();
}

Curves read_curves(Stored json) {
  Curves curves;
  for (const Metric metric : kMetrics) {
    for (const Stored& point : take(json, std::string(name_of(metric)).c_str()))
      curves[metric][point.at(0)] = number_of(point.at(1));
  }
  return curves;
}

Finding read_finding(Stored json) {
  Finding finding{{enum_of<Check>(json.at("check"), kCheckNames), json.at("step")}};
  read_field(json, "tensor", finding.subject.tensor);
  read_field(json, "site", finding.subject.site);
  if (const Stored kind = take(json, "kind"); !kind.is_null())
    finding.subject.kind = enum_of<Kind>(kind, kKindNames);
  if (const Stored rule = take(json, "rule"); !rule.is_null()) {
    finding.measurement = {enum_of<Rule>(rule, kRuleNames), number_of(json.at("error")),
                           number_of(json.at("limit"))};
  }
  read_field(json, "message", finding.explanation.message);
  read_field(json, "ranks", finding.explanation.ranks);
  read_field(json, "patterns", finding.explanation.patterns);
  finding.follows = optional_of<int>(take(json, "follows"));
  return finding;
}

Coverage read_coverage(Stored& json) {
  Coverage coverage;
  Stored judged = take(json, "coverage");
  read_field(judged, "steps", coverage.last_step);
  for (const Stored& run : take(judged, "by_tensors"))
    coverage.by_tensors.add(run.at(0), run.at(1));
  for (const Stored& run : take(judged, "by_curves")) coverage.by_curves.add(run.at(0), run.at(1));
  for (const Stored& one : take(judged, "left_out"))
    coverage.left_out[one.at("what")] = one.at("why");
  Stored shares = take(json, "shares");
  read_field(shares, "blocks", coverage.blocks);
  for (std::size_t block = 0; block < coverage.blocks.size(); ++block) {
    std::map<int, double>& by_step = coverage.shares[coverage.blocks[block]];
    const Stored& values = shares.at("values").at(block);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!values.at(i).is_null()) by_step[shares.at("steps").at(i)] = number_of(values.at(i));
    }
  }
  for (const Stored& seen : take(json, "agreement")) {
    coverage.agreement[seen.at("kind")] = {seen.at("dtypes"), seen.at("checked"),
                                           seen.at("wrong_dtype"), seen.at("wrong_shape")};
  }
  return coverage;
}

Judgement read_judgement(Stored& json) {
  std::vector<Finding> findings;
  for (const Stored& stored : json.at("findings")) {
    const Finding finding = read_finding(stored);
    if (finding.follows && (finding.follows < 0 || finding.follows >= std::ssize(findings))) {
      throw std::invalid_argument("a finding follows none before it");
    }
    findings.push_back(finding);
  }
  std::map<Rule, Margin> margins;
  for (const Stored& stored : json.at("margins")) {
    const Finding margin = read_finding(stored);
    margins[margin.measurement.value().rule] = {margin.subject, margin.measurement.value()};
  }
  Judgement judgement(std::move(findings), json.at("findings_omitted"), std::move(margins));
  for (const Stored& note : json.at("notes")) judgement.note(note);
  judgement.coverage() = read_coverage(json);
  return judgement;
}

// For a result from before that field.
void infer_coverage(CaseResult& result) {
  Coverage& coverage = result.judgement.coverage();
  const Curve& expected = result.reference_curves[Metric::loss];
  for (const int step : result.checked_steps) coverage.by_tensors.add(step, step);
  for (const auto& [step, loss] : result.curves[Metric::loss]) {
    coverage.reach(step);
    if (expected.contains(step)) coverage.by_curves.add(step, step);
  }
}

void read_plan(Stored& json, CaseResult& result) {
  for (const Stored& row : take(json, "timeline")) {
    std::vector<TimedAction>& actions = result.timeline.emplace_back();
    for (const Stored& action : row) actions.push_back({action.at(0), action.at(1), action.at(2)});
  }
  for (const Stored& rank : take(json, "ranks"))
    result.ranks.push_back({rank.at("bubble"), rank.at("peak_bytes"), rank.at("sent_bytes")});
}

CaseResult read_case_result(Stored& json) {
  CaseResult result{.name = json.at("name"), .layout_json = json.at("layout").dump()};
  read_field(json, "number", result.number);
  result.seed = optional_of<std::uint64_t>(take(json, "seed"));
  read_field(json, "command", result.command);
  read_field(json, "output", result.output);
  result.evidence = enum_of<Evidence>(json.at("evidence"), kEvidenceNames);
  read_field(json, "checked_steps", result.checked_steps);
  result.curves = read_curves(take(json, "curves"));
  result.reference_curves = read_curves(take(json, "reference_curves"));
  result.limits = read_curves(take(json, "limits"));
  if (const auto digest = optional_of<std::string>(take(json, "digest")))
    result.digest = std::stoull(*digest, nullptr, 16);
  read_field(json, "exact_group", result.exact_group);
  const bool tells_coverage = json.contains("coverage");
  result.judgement = read_judgement(json);
  if (!tells_coverage) infer_coverage(result);
  read_plan(json, result);
  result.traces = optional_of<std::string>(take(json, "traces"));
  read_field(json, "seconds", result.seconds);

  const auto verdict = enum_of<Verdict>(json.at("verdict"), kVerdictNames);
  if (verdict == Verdict::skipped) result.skipped = json.at("reason");
  if (verdict == Verdict::error) result.error = json.at("reason");
  if (verdict == Verdict::inconclusive) result.judgement.doubt(json.at("reason"));
  if (verdict != result.verdict())
    throw std::invalid_argument(
        fmt::format("the verdict of {} contradicts its findings", result.name));
  return result;
}

void read_bisection(Stored& json, RunResult& result) {
  if (const Stored minimal = take(json, "minimal"); !minimal.is_null()) {
    result.minimal = {minimal.at("layout").dump(), minimal.at("scenario"), minimal.at("steps"),
                      minimal.at("layers"),        minimal.at("needs"),    minimal.at("runs")};
  }
  if (result.command == "bisect") result.unanswered = optional_of<std::string>(json.at("reason"));
  if (!json.contains("commits")) return;
  History& history = result.history.emplace();
  for (Stored& commit : take(json, "commits")) {
    history.tried.push_back({commit.at("commit"), commit.at("subject"), commit.at("outcome")});
    read_field(commit, "reason", history.tried.back().reason);
  }
  history.candidates =
      json.at("commit").is_null() ? json.at("candidates") : Stored::array({json.at("commit")});
}

RunResult read_run_result(Stored& json) {
  RunResult result{.baseline = optional_of<std::string>(take(json, "baseline")),
                   .version = json.at("version")};
  read_field(json, "command", result.command);
  read_field(json, "pending", result.pending);
  if (take(json, "finished") == false && result.pending.empty())
    throw std::invalid_argument("it is unfinished, and yet no case is pending");
  read_field(json, "cases_in_all_shards", result.cases_in_all_shards);
  result.environment_json = take(json, "environment").dump();
  if (const Stored shard = take(json, "shard"); !shard.is_null()) {
    result.shard = {shard.at("index"), shard.at("count")};
    if (result.shard->index < 1 || result.shard->index > result.shard->count)
      throw std::invalid_argument("there is no such shard");
  }
  for (Stored& mark : take(json, "scenarios")) {
    result.scenarios.push_back({mark.at("path"), mark.at("seed"), mark.at("hash")});
    read_field(mark, "trainer", result.scenarios.back().trainer);
  }
  for (Stored& one : json.at("cases")) result.cases.push_back(read_case_result(one));
  for (const Stored& stored : take(json, "mutants")) {
    result.mutants.push_back({stored.at("fault"), stored.at("case"),
                              enum_of<Change>(stored.at("change"), kChangeNames),
                              enum_of<Verdict>(stored.at("verdict"), kVerdictNames)});
    if (!stored.at("finding").is_null())
      result.mutants.back().finding = read_finding(stored.at("finding"));
  }
  read_bisection(json, result);
  if (json.at("verdict") != name_of(result.verdict()))
    throw std::invalid_argument("its verdict contradicts its cases");
  return result;
}

// Its top level alone. This refuses deep nesting, before a whole reading could use up the stack.
Stored skim(const Path& file) {
  return Stored::parse(
      open_for_reading(file), [](int depth, Stored::parse_event_t /*event*/, Stored& /*value*/) {
        if (depth > kMostResultDepth)
          throw std::invalid_argument(fmt::format("it nests over {} deep", kMostResultDepth));
        return depth < 2;
      });
}

}  // namespace

std::vector<std::string> describe_environment(std::string_view environment_json) {
  Stored environment = Stored::parse(environment_json);
  Stored machine = take(environment, "machine");
  std::vector<std::string> phrases;
  if (const Stored commit = take(environment, "commit"); commit.is_string())
    phrases.push_back("built from " + commit.get<std::string>());
  const Stored processor = take(machine, "processor");
  const Stored cores = take(machine, "cores");
  if (processor.is_string() && cores.is_number_integer())
    phrases.push_back(processor.get<std::string>() + ", " + counted(cores, "core"));
  return phrases;
}

bool is_result(const Path& file) try {
  if (!std::filesystem::is_regular_file(file)) return false;
  const Stored json = skim(file);
  return json.at("format").is_number() && json.contains("version") && json.contains("verdict") &&
         json.contains("cases");
} catch (const std::exception&) {
  return false;
}

RunResult read_result(const Path& file) try {
  open_for_reading(file);
  if (std::filesystem::file_size(file) > kMostResultBytes) {
    throw InputError({file.string(), "the file is over 2 GB",
                      "split the run into more shards, and report fewer at once"});
  }
  const Stored top = skim(file);
  if (top.at("format") != kResultFormat) {
    throw InputError({file.string(),
                      fmt::format("the result has format {}, and this version reads format {}",
                                  top.at("format").dump(), kResultFormat),
                      "upgrade parity"});
  }
  if (top.contains("error"))
    throw InputError({file.string(), "bad input kept this run from starting", "run it again"});
  Stored json = Stored::parse(open_for_reading(file));
  return read_run_result(json);
} catch (const InputError&) {
  throw;
} catch (const std::exception& error) {
  throw InputError({file.string(),
                    fmt::format("this is not a sound result of parity: {}", error.what()),
                    "run the cases again"});
}

}  // namespace parity
