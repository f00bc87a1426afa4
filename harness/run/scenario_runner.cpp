#include "harness/run/scenario_runner.h"

#include <fmt/format.h>

#include "core/machine.h"
#include "core/text.h"
#include "harness/processes/worker_pool.h"
#include "harness/replay/replay_case.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

void require_backends(const Scenario& scenario, const WorkerPool& workers) {
  for (const Case& one : scenario.cases) {
    if (one.skipped) continue;
    for (const Layout& layout : one.layouts()) {
      auto obstacle = find_missing_backend(layout);
      if (!obstacle && layout.transport != TransportKind::local)
        obstacle = workers.find_obstacle(layout);
      if (obstacle) throw InputError({one.where, obstacle->cause, obstacle->remedy});
    }
  }
}

SeedData seed_for(const Scenario& scenario, const TrainerSetup& trainer, const Path& out) {
  if (scenario.has_own_model()) return {};
  SeedData seed = make_seed(scenario.workload, scenario.seed_dir);
  if (scenario.trainer) write_seed_of(scenario, seed, trainer.seed_dir, "--out " + out.string());
  return seed;
}

std::set<Precision> precisions_of(const Scenario& scenario) {
  std::set<Precision> precisions;
  for (const Case& one : scenario.cases) {
    if (!one.skipped) precisions.insert(scenario.precision(one.layout));
  }
  return precisions;
}

}  // namespace

MemoryBudget require_runnable(const Scenario& scenario, const RunContext& context) {
  const RunOptions& options = context.options;
  if (!scenario.trainer) {
    require_backends(scenario, context.workers);
  } else if (!options.faults.empty()) {
    throw InputError({"--inject " + options.faults.front().text,
                      "faults are planted in the built-in engine, and the scenario has a [trainer]",
                      "remove the option, or the table"});
  } else if (options.interleaving) {
    throw InputError({{"--interleaving"},
                      "this orders the built-in engine's ranks, and the scenario has a [trainer]",
                      "remove the option, or the table"});
  }
  const auto& trainer = scenario.trainer;
  // Cases that write one log would read each other's lines.
  const bool takes_turns =
      trainer && trainer->shares_a_log(scenario.workload.training, scenario.cases);
  const std::optional<int> jobs = takes_turns || (trainer && !options.jobs) ? 1 : options.jobs;
  if (scenario.has_own_model()) return {jobs.value_or(1)};
  return budget_memory(scenario, jobs, options.threads, usable_memory(),
                       context.workers.starts_processes());
}

void write_seed_of(const Scenario& scenario, const SeedData& seed, const Path& folder,
                   const Location& asked) {
  std::error_code absent;
  if (scenario.seed_dir && std::filesystem::equivalent(*scenario.seed_dir, folder, absent)) {
    throw InputError({asked,
                      "this is the scenario's own seed_dir, whose other batches would be lost",
                      "choose another folder"});
  }
  write_seed_folder(folder, scenario.workload, seed);
}

std::string command_for(std::string_view verb, const Scenario& scenario, const Case& one,
                        const RunOptions& options) {
  const ScenarioSource& source = scenario.source;
  std::string line = fmt::format("parity {} {}", verb, shell_word(source.path));
  const auto add = [&](std::string_view option, const auto& value) {
    line += fmt::format(" {} {}", option, shell_word(fmt::format("{}", value)));
  };
  for (const std::string& layout : source.overrides.layouts) add("--layout", layout);
  for (const std::string& set : source.overrides.sets) add("--set", set);
  add("--filter", one.name);
  for (const Fault& fault : options.faults) add("--inject", fault.text);
  if (options.repeat > 1) add("--repeat", options.repeat);
  if (options.interleaving) add("--interleaving", *options.interleaving);
  const LogOptions& logs = options.log_options;
  for (const std::string& column : logs.columns) add("--column", column);
  for (const std::string& pattern : logs.patterns) add("--pattern", pattern);
  if (logs.first_step) add("--first-step", *logs.first_step);
  if (logs.decimal) add("--decimal", *logs.decimal);
  return line;
}

ScenarioRunner::ScenarioRunner(const Scenario& scenario, RunContext& context,
                               const Path& seed_folder)
    : scenario_(scenario),
      context_(context),
      memory_(require_runnable(scenario, context)),
      trainer_{seed_folder, context.options.log_options},
      seed_(seed_for(scenario, trainer_, context.options.out)) {
  if (scenario.is_replayed()) return;
  oracle_.emplace(scenario.workload, seed_, scenario.trainer ? Maker::trainer : Maker::engine,
                  precisions_of(scenario), memory_, context.pool, context.progress);
}

CaseResult ScenarioRunner::run(const Case& one, const Path& folder,
                               const std::vector<Fault>& faults, bool keep_traces) {
  const RunOptions& options = context_.options;
  if (scenario_.is_replayed()) {
    const ReplayOptions replay{context_.forks,          trainer_.seed_dir, options.log_options,
                               options.repeat,          keep_traces,       options.recording,
                               options.is_the_users_run};
    CaseResult result = run_replayed_case(scenario_, one, folder, replay, context_.progress);
    label(one, result);
    return result;
  }
  const std::set<int> checked = checked_steps(one);
  CaseResult result =
      run_case({scenario_, seed_, one, checked, faults, folder, options.interleaving},
               {oracle(), baselines_, context_.pool, context_.workers, trainer_, options.repeat},
               keep_traces);
  label(one, result);
  return result;
}

std::set<int> ScenarioRunner::checked_steps(const Case& one) {
  if (scenario_.checked_steps) return *scenario_.checked_steps;
  std::error_code unknown;  // which reads as plenty
  const auto free = std::filesystem::space(context_.options.out, unknown).available;
  return has_room_for_every_step(scenario_, one.layout, static_cast<double>(free) / jobs())
             ? scenario_.workload.training.all_steps()
             : oracle().telling_steps(one);
}

void ScenarioRunner::label(const Case& one, CaseResult& result) {
  result.name = one.name;
  if (!context_.options.is_the_users_run) result.layout_json = to_json(one);
  result.seed = scenario_.workload.seed;
  result.command = command_for("run", scenario_, one, context_.options);
  if (!result.limits[Metric::loss].empty() || !oracle_) return;
  const CurveBand& band = oracle_->spread(scenario_.precision(one.layout)).band;
  result.reference_curves = band.expected.curves;
  result.limits = band.limit;
}

}  // namespace parity
