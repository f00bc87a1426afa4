#include "harness/candidates/engine.h"

#include <algorithm>

#include "harness/candidates/recorded_run.h"
#include "harness/processes/supervisor.h"
#include "harness/processes/worker_pool.h"
#include "harness/ranks/case_folder.h"
#include "parallel/local_ranks.h"

namespace parity {
namespace {

// A file of an earlier run must not stand in for one that a rank fails to write.
void prepare_checkpoint(const RunSpec& spec, RunOutput& output) {
  const Path folder = checkpoint_in(spec.folder);
  make_folder(folder);
  for (int rank = 0; rank < spec.one.layout.world(); ++rank) {
    std::filesystem::remove(output.checkpoint.emplace_back(checkpoint_file(folder, rank)));
  }
}

void run_in_fibers(const RunSpec& spec, Leg leg, ThreadPool& pool, RunOutput& output) {
  const Layout& layout = spec.one.layout_at(leg.first_step);
  TraceWriter trace(output.traces.emplace_back(trace_in(spec.folder, leg)), to_json(layout));
  Job job(spec.scenario.workload, spec.seed, spec.one, leg, checkpoint_in(spec.folder));
  const std::uint64_t interleaving = spec.interleaving.value_or(job.workload.seed);
  PlantedFaults faults(job, spec.faults, interleaving);
  std::optional<ThreadPool> own_pool;
  if (spec.interleaving) own_pool.emplace(threads_of(interleaving));

  std::exception_ptr failure;
  try {
    run_local_ranks(layout.world(), *open_device(layout.device, own_pool ? *own_pool : pool),
                    interleaving, [&](Device& device, Communicator& transport) {
                      TracedRank body{job, trace, faults, spec.checked_steps};
                      if (transport.rank() == 0) body.after_each_step = output.seen.after_each_step;
                      body(device, transport);
                    });
    trace.complete();
  } catch (const Deadlock&) {
    failure = std::current_exception();
    trace.halt();
  } catch (...) {
    failure = std::current_exception();
  }
  trace.flush();
  output.seen.add_struck(faults.struck());
  if (failure) std::rethrow_exception(failure);
}

void run_in_processes(const RunSpec& spec, Leg leg, WorkerPool& workers, RunOutput& output) {
  const Layout& layout = spec.one.layout_at(leg.first_step);
  for (int rank = 0; rank < layout.world(); ++rank) {
    output.traces.push_back(trace_in(spec.folder, leg, rank));
  }
  // A new name each time, since other machines may remember what an old folder held.
  const ScratchFolder meetings(spec.folder / ".meetings");
  const ScratchFolder meeting(meetings.path() / random_name());
  std::vector<std::string> faults;
  for (const Fault& fault : spec.faults) faults.push_back(fault.text);
  const auto& interleaving = spec.interleaving;
  workers.run(layout,
              {spec.scenario.source, spec.one.name, leg, spec.checked_steps, faults, spec.folder,
               meeting.path(), interleaving.value_or(spec.scenario.workload.seed),
               interleaving ? threads_of(*interleaving) : 0},
              output.seen);
}

}  // namespace

RunOutput run_engine(const RunSpec& spec, ThreadPool& pool, WorkerPool& workers,
                     Progress& progress) {
  // Those of an earlier run may have other names, and would be read along with this one's.
  for (const Path& stale : traces_in(spec.folder)) std::filesystem::remove(stale);
  Progress::Task task(progress, "training", spec.scenario.workload.training.steps);
  RunOutput output{.seen = {std::vector<bool>(spec.faults.size()), {}, [&] { task.advance(); }}};
  const std::vector<Leg> legs = spec.one.legs(spec.scenario.workload.training.steps);
  try {
    if (legs.size() > 1) prepare_checkpoint(spec, output);
    for (const Leg leg : legs) {
      workers.require_intact();
      if (spec.one.layout_at(leg.first_step).transport == TransportKind::local) {
        run_in_fibers(spec, leg, pool, output);
      } else {
        run_in_processes(spec, leg, workers, output);
      }
    }
  } catch (const Breakdown& breakdown) {
    output.error = breakdown.what();
    output.traces_are_sound = false;
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    output.error = error.what();
  }
  output.seen.after_each_step = [] {};
  return output;
}

}  // namespace parity
