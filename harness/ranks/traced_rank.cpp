#include "harness/ranks/traced_rank.h"

#include "parallel/races.h"
#include "parallel/tracing.h"

namespace parity {

// Calls are watched behind the faults: as the device and the transport get them.
void TracedRank::operator()(Device& device, Communicator& transport) const {
  const int rank = transport.rank();
  RaceDetector detector(device, rank, [&](const Violation& race) { trace.add_violation(race); });
  RaceDetectingCommunicator detecting(transport, detector);
  TracingCommunicator recording(detecting, trace);
  OverlapTracer overlaps(detector, trace, rank);
  TracingObserver recorder(trace, detector, rank, checked_steps, after_each_step);
  faults.inject(overlaps, recording, [&](Device& faulty, Communicator& communicator) {
    train_rank(job, faulty, communicator, recorder);
  });
}

}  // namespace parity
