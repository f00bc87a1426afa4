#include "harness/engine.h"

#include <algorithm>

#include "harness/processes/supervisor.h"
#include "harness/processes/worker.h"
#include "harness/processes/workforce.h"
#include "parallel/local_ranks.h"

namespace parity {
namespace {

Finding finding_of(const Deadlock& deadlock) {
  Finding finding{Subject{Check::deadlock}, {deadlock.what()}};
  const auto& stuck = deadlock.stuck();
  for (const StuckCall& one : stuck) finding.explanation.ranks.push_back(one.call.rank);
  if (stuck.empty()) return finding;
  const Call& first =
      std::ranges::min_element(stuck, {}, [](const auto& one) { return one.call.step; })->call;
  finding.subject.step = first.step;
  finding.subject.site = first.site;
  return finding;
}

void run_in_fibers(const Attempt& attempt, ThreadPool& pool, Ending& ending) {
  const Job job(attempt.scenario.workload, attempt.seed, attempt.one.layout);
  ending.traces = {attempt.folder / "trace.h5"};
  TraceWriter trace(ending.traces.front(), to_json(job.layout));
  FaultPlan faults(attempt.faults);
  std::exception_ptr failure;
  try {
    run_local_ranks(
        job.layout.world(), *open_device(job.layout.device, pool), job.workload.seed,
        RecordedRank{job, trace, faults, attempt.checked_steps, ending.seen.first_race});
    trace.complete();
  } catch (...) {
    failure = std::current_exception();
  }
  trace.flush();
  ending.seen.struck = faults.struck();
  if (failure) std::rethrow_exception(failure);
}

void run_in_processes(const Attempt& attempt, Workforce& workforce, Ending& ending) {
  for (int rank = 0; rank < attempt.one.layout.world(); ++rank) {
    std::filesystem::remove(ending.traces.emplace_back(trace_of_rank(attempt.folder, rank)));
  }
  // A new name each time, since other machines may remember what an old folder held.
  const ScratchFolder meetings(attempt.folder / ".meetings");
  const ScratchFolder meeting(meetings.path() / random_name());
  std::vector<std::string> faults;
  for (const Fault& fault : attempt.faults) faults.push_back(fault.text);
  workforce.run(attempt.one.layout,
                {attempt.scenario.source, attempt.one.name, attempt.checked_steps, faults,
                 attempt.folder, meeting.path()},
                ending.seen);
}

}  // namespace

Ending run_engine(const Attempt& attempt, ThreadPool& pool, Workforce& workforce) {
  Ending ending{.seen = {std::vector<bool>(attempt.faults.size())}};
  try {
    workforce.require_intact();
    if (attempt.one.layout.transport == TransportKind::local) {
      run_in_fibers(attempt, pool, ending);
    } else {
      run_in_processes(attempt, workforce, ending);
    }
  } catch (const Deadlock& deadlock) {
    ending.deadlock = finding_of(deadlock);
  } catch (const Breakdown& breakdown) {
    ending.error = breakdown.what();
    ending.traces_are_sound = false;
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    ending.error = error.what();
  }
  return ending;
}

}  // namespace parity
