#include "harness/engine.h"

#include <algorithm>

#include "harness/case_folder.h"
#include "harness/processes/supervisor.h"
#include "harness/processes/workforce.h"
#include "parallel/local_ranks.h"

namespace parity {
namespace {

// A file of an earlier run must not stand in for one that a rank fails to write.
void prepare_checkpoint(const Attempt& attempt, Ending& ending) {
  const Path folder = checkpoint_in(attempt.folder);
  make_folder(folder);
  for (int rank = 0; rank < attempt.one.layout.world(); ++rank) {
    std::filesystem::remove(ending.checkpoint.emplace_back(checkpoint_file(folder, rank)));
  }
}

void run_in_fibers(const Attempt& attempt, Leg leg, ThreadPool& pool, Ending& ending) {
  const Layout& layout = attempt.one.layout_at(leg.first_step);
  TraceWriter trace(ending.traces.emplace_back(trace_in(attempt.folder, leg)), to_json(layout));
  Job job(attempt.scenario.workload, attempt.seed, attempt.one, leg, checkpoint_in(attempt.folder));
  const std::uint64_t interleaving = attempt.interleaving.value_or(job.workload.seed);
  FaultPlan faults(job, attempt.faults, interleaving);
  std::optional<ThreadPool> own_pool;
  if (attempt.interleaving) own_pool.emplace(threads_of(interleaving));

  std::exception_ptr failure;
  try {
    run_local_ranks(layout.world(), *open_device(layout.device, own_pool ? *own_pool : pool),
                    interleaving, RecordedRank{job, trace, faults, attempt.checked_steps});
    trace.complete();
  } catch (const Deadlock&) {
    failure = std::current_exception();
    trace.halt();
  } catch (...) {
    failure = std::current_exception();
  }
  trace.flush();
  ending.seen.add_struck(faults.struck());
  if (failure) std::rethrow_exception(failure);
}

void run_in_processes(const Attempt& attempt, Leg leg, Workforce& workforce, Ending& ending) {
  const Layout& layout = attempt.one.layout_at(leg.first_step);
  for (int rank = 0; rank < layout.world(); ++rank) {
    std::filesystem::remove(ending.traces.emplace_back(trace_in(attempt.folder, leg, rank)));
  }
  // A new name each time, since other machines may remember what an old folder held.
  const ScratchFolder meetings(attempt.folder / ".meetings");
  const ScratchFolder meeting(meetings.path() / random_name());
  std::vector<std::string> faults;
  for (const Fault& fault : attempt.faults) faults.push_back(fault.text);
  const auto& interleaving = attempt.interleaving;
  workforce.run(
      layout,
      {attempt.scenario.source, attempt.one.name, leg, attempt.checked_steps, faults,
       attempt.folder, meeting.path(), interleaving.value_or(attempt.scenario.workload.seed),
       interleaving ? threads_of(*interleaving) : 0},
      ending.seen);
}

}  // namespace

Ending run_engine(const Attempt& attempt, ThreadPool& pool, Workforce& workforce) {
  Ending ending{.seen = {std::vector<bool>(attempt.faults.size())}};
  const std::vector<Leg> legs = attempt.one.legs(attempt.scenario.workload.training.steps);
  try {
    if (legs.size() > 1) prepare_checkpoint(attempt, ending);
    for (const Leg leg : legs) {
      workforce.require_intact();
      if (attempt.one.layout_at(leg.first_step).transport == TransportKind::local) {
        run_in_fibers(attempt, leg, pool, ending);
      } else {
        run_in_processes(attempt, leg, workforce, ending);
      }
    }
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
