#include "harness/engine.h"

#include <algorithm>

#include <fmt/core.h>

#include "harness/fault_decorators.h"
#include "kernels/cpu/cpu_device.h"
#include "parallel/local_ranks.h"
#include "parallel/recording.h"
#include "parallel/trainer.h"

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

}  // namespace

std::optional<Obstacle> find_missing_backend(const Layout& layout) {
  if (layout.device != DeviceKind::cpu) {
    return Obstacle{"device", fmt::format("this build has no {} device", name_of(layout.device)),
                    "set device = \"cpu\""};
  }
  if (layout.transport != TransportKind::local) {
    return Obstacle{"transport",
                    fmt::format("this build has no {} transport", name_of(layout.transport)),
                    "set transport = \"local\""};
  }
  return std::nullopt;
}

Ending run_engine(const Attempt& attempt, ThreadPool& pool) {
  Ending ending{.traces = {attempt.folder / "trace.h5"}};
  const Job job(attempt.workload, attempt.seed, attempt.layout);
  TraceWriter trace(ending.traces.front(), to_json(attempt.layout));
  FaultPlan faults(attempt.faults);
  CpuDevice shared(pool);

  // Calls are recorded behind the faults: as the transport gets them.
  const auto run_rank = [&](Device& device, Communicator& transport) {
    RecordingCommunicator recording(transport, trace);
    FaultyCommunicator communicator(recording, device, faults);
    FaultyDevice faulty(device, faults, transport.rank());
    Recorder recorder(trace, device, transport.rank(), attempt.checked_steps);
    train_rank(job, faulty, communicator, recorder);
  };
  try {
    run_local_ranks(attempt.layout.world(), shared, attempt.workload.seed, run_rank);
    trace.complete();
  } catch (const Deadlock& deadlock) {
    ending.deadlock = finding_of(deadlock);
  } catch (const std::exception& error) {
    ending.error = error.what();
  }
  trace.flush();
  ending.struck = faults.struck();
  return ending;
}

}  // namespace parity
