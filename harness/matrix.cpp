#include "harness/matrix.h"

#include <mutex>

#include <fmt/core.h>

#include "core/machine.h"
#include "core/text.h"
#include "harness/case_runner.h"
#include "harness/memory.h"
#include "harness/processes/workforce.h"
#include "reports/terminal.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

// Cases of different scenarios may share a name, so the file's name then goes in front.
std::vector<std::string> prefixes_of(const std::vector<Scenario>& scenarios) {
  if (scenarios.size() == 1) return {""};
  std::vector<std::string> prefixes;
  for (const Scenario& scenario : scenarios) {
    const std::string prefix = Path(scenario.source.path).stem().string() + ".";
    if (std::ranges::count(prefixes, prefix) > 0) {
      throw InputError({scenario.source.path, "an earlier scenario has the same file name",
                        "rename one of them, or run them apart"});
    }
    prefixes.push_back(prefix);
  }
  return prefixes;
}

void require_backends(const Scenario& scenario, const Workforce& workforce) {
  for (const Case& one : scenario.cases) {
    if (one.skipped) continue;
    for (const Layout& layout : one.layouts()) {
      auto obstacle = find_missing_backend(layout);
      if (!obstacle && layout.transport != TransportKind::local)
        obstacle = workforce.find_obstacle(layout);
      if (obstacle) throw InputError({one.where, obstacle->cause, obstacle->remedy});
    }
  }
}

class Matrix {
 public:
  Matrix(const MatrixOptions& options, Workforce& workforce, Index total)
      : options_(options), workforce_(workforce), pool_(options.threads), total_(total) {}

  std::vector<CaseResult> run(const Scenario& scenario, const std::string& prefix,
                              const MemoryPlan& memory) {
    const Workload& workload = scenario.workload;
    const Seed seed = make_seed(workload, scenario.seed_dir);
    std::set<Dtype> dtypes;
    for (const Case& one : scenario.cases) {
      if (!one.skipped) dtypes.insert(scenario.precision(one.layout));
    }
    const TrainerSetup trainer{options_.out / (prefix + "seed"), options_.log_options};
    if (scenario.trainer)
      write_seed_of(scenario, seed, trainer.seed_dir, "--out " + options_.out.string());
    options_.progress(fmt::format("{}: training the reference for {}, and measuring its round-off",
                                  printable(scenario.source.path),
                                  counted(workload.training.steps, "step")));
    Oracle oracle(workload, seed, dtypes, memory, pool_);

    std::vector<CaseResult> results(scenario.cases.size());
    pool_.for_each(std::ssize(results), memory.jobs, [&](Index i) {
      const Case& one = scenario.cases[i];
      const std::string name = prefix + one.name;
      CaseResult& result = results[i];
      if (!one.skipped) {
        const Path folder = options_.out / "cases" / name;
        const std::set<int> checked =
            scenario.checked_steps.value_or(oracle.default_checked_steps(one));
        result = run_case({scenario, seed, one, checked, options_.faults, folder},
                          {oracle, pool_, workforce_, trainer}, options_.keep_traces);
      }
      result.name = name;
      result.layout_json = to_json(one);
      result.skipped = one.skipped;
      const std::lock_guard lock(progress_mutex_);
      options_.progress(progress_line(result, ++finished_, total_));
    });
    return results;
  }

 private:
  const MatrixOptions& options_;
  Workforce& workforce_;
  ThreadPool pool_;
  Index total_;
  std::mutex progress_mutex_;
  Index finished_ = 0;
};

}  // namespace

void write_seed_of(const Scenario& scenario, const Seed& seed, const Path& folder,
                   const Location& asked) {
  std::error_code absent;
  if (scenario.seed_dir && std::filesystem::equivalent(*scenario.seed_dir, folder, absent)) {
    throw InputError({asked,
                      "this is the scenario's own seed_dir, whose other batches would be lost",
                      "choose another folder"});
  }
  write_seed_folder(folder, scenario.workload, seed);
}

RunResult run_matrix(const std::vector<Scenario>& scenarios, const MatrixOptions& options,
                     Workforce& workforce) {
  const std::vector<std::string> prefixes = prefixes_of(scenarios);
  std::vector<MemoryPlan> plans;
  Index total = 0;
  for (const Scenario& scenario : scenarios) {
    if (!scenario.trainer) {
      require_backends(scenario, workforce);
    } else if (!options.faults.empty()) {
      throw InputError(
          {"--inject " + options.faults.front().text,
           "faults are planted in the built-in engine, and the scenario has a [trainer]",
           "remove the option, or the table"});
    }
    const int jobs = options.jobs.value_or(scenario.trainer ? 1 : options.threads);
    plans.push_back(plan_memory(scenario, jobs, usable_memory(), workforce.starts_processes()));
    total += std::ssize(scenario.cases);
  }

  Matrix matrix(options, workforce, total);
  RunResult result;
  for (std::size_t i = 0; i < scenarios.size(); ++i) {
    for (CaseResult& one : matrix.run(scenarios[i], prefixes[i], plans[i])) {
      result.cases.push_back(std::move(one));
    }
  }
  std::error_code not_empty;
  std::filesystem::remove(options.out / "cases", not_empty);
  return result;
}

}  // namespace parity
