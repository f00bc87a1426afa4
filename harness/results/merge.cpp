#include "harness/results/merge.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "reports/json.h"

namespace parity {
namespace {

std::string program_of(const RunResult& result) {
  const auto environment = nlohmann::json::parse(result.environment_json);
  const bool has_commit = environment.contains("commit") && environment["commit"].is_string();
  return fmt::format("parity {}{}", result.version.empty() ? version() : result.version,
                     has_commit ? " at " + environment["commit"].get<std::string>() : "");
}

void require_all_shards(const std::vector<SavedResult>& saved) {
  const SavedResult& first = saved.front();
  std::map<int, std::string> folders;
  const int count = first.result.shard.value_or(MatrixShard()).count;
  for (const auto& [folder, result] : saved) {
    const MatrixShard shard = result.shard.value_or(MatrixShard());
    auto why = why_not_same_run(result, first.result);
    if (!why && shard.count != count)
      why = fmt::format("it was split in {}, and the other in {}", shard.count, count);
    if (why)
      throw InputError(
          {folder, fmt::format("this result does not go with that in {}: {}", first.folder, *why),
           "give the shards of one run"});
    if (const auto [twin, is_new] = folders.emplace(shard.index, folder); !is_new) {
      throw InputError(
          {folder,
           fmt::format("this is shard {}/{}, and so is {}", shard.index, count, twin->second),
           "give each shard once"});
    }
  }
  if (std::ssize(folders) == count) return;
  int missing = 1;
  while (folders.contains(missing)) ++missing;
  const Index more = count - std::ssize(folders) - 1;
  throw InputError({first.folder,
                    fmt::format("shard {}/{} of this run is missing{}", missing, count,
                                more > 0 ? fmt::format(", and {} more", more) : ""),
                    "run it, and give its folder too"});
}

void require_each_case_once(const RunResult& whole, const std::string& folder) {
  const Index total = whole.cases_in_all_shards;
  std::set<std::string> names(whole.pending.begin(), whole.pending.end());
  for (const CaseResult& one : whole.cases) names.insert(one.name);
  const Index listed = std::ssize(whole.cases) + std::ssize(whole.pending);
  if (total == 0 || (listed == total && std::ssize(names) == total)) return;
  throw InputError(
      {folder,
       fmt::format("the run had {} cases, and its results list {}, {} of them different", total,
                   listed, names.size()),
       "a result.json is damaged; run its cases again"});
}

}  // namespace

std::optional<std::string> why_not_same_run(const RunResult& a, const RunResult& b) {
  if (a.command != b.command)
    return fmt::format("it is of parity {}, and the other of parity {}", a.command, b.command);
  if (!std::ranges::equal(a.scenarios, b.scenarios, {}, &ScenarioMark::hash, &ScenarioMark::hash)) {
    return "it is of another scenario, other data or other options";
  }
  if (program_of(a) != program_of(b))
    return fmt::format("it is by {}, and the other by {}", program_of(a), program_of(b));
  return std::nullopt;
}

void require_one_digest(std::vector<CaseResult>& cases) {
  std::map<std::string, const CaseResult*> firsts;
  for (CaseResult& one : cases) {
    if (one.exact_group.empty() || !one.digest || one.verdict() != Verdict::pass) continue;
    const CaseResult& first = *firsts.try_emplace(one.exact_group, &one).first->second;
    if (one.digest == first.digest) continue;
    one.judgement.fail({Subject{Check::determinism},
                        {fmt::format("its digest is {:016x}, and that of {} is {:016x}; if they "
                                     "ran on two machines, those do not give the same bits",
                                     *one.digest, first.name, first.digest.value_or(0))}});
  }
}

RunResult merge(std::vector<SavedResult> saved) {
  require_all_shards(saved);
  RunResult whole = std::move(saved.front().result);
  whole.shard.reset();
  for (SavedResult& part : std::span(saved).subspan(1)) {
    std::ranges::move(part.result.cases, std::back_inserter(whole.cases));
    std::ranges::move(part.result.pending, std::back_inserter(whole.pending));
  }
  require_each_case_once(whole, saved.front().folder);
  std::ranges::stable_sort(whole.cases, {}, &CaseResult::number);
  require_one_digest(whole.cases);
  return whole;
}

}  // namespace parity
