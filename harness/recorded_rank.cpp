#include "harness/recorded_rank.h"

#include "parallel/races.h"
#include "parallel/recording.h"

namespace parity {

// Calls are watched behind the faults: as the device and the transport get them.
void RecordedRank::operator()(Device& device, Communicator& transport) const {
  const int rank = transport.rank();
  RaceDetector detector(device, rank, [&](const Violation& race) { trace.add_violation(race); });
  RaceDetectingCommunicator detecting(transport, detector);
  RecordingCommunicator recording(detecting, trace);
  OverlapRecorder overlaps(detector, trace, rank);
  Recorder recorder(trace, detector, rank, checked_steps, after_each_step);
  faults.sabotage(overlaps, recording, [&](Device& faulty, Communicator& communicator) {
    train_rank(job, faulty, communicator, recorder);
  });
}

}  // namespace parity
