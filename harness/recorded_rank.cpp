#include "harness/recorded_rank.h"

#include "harness/fault_decorators.h"
#include "parallel/recording.h"

namespace parity {

// Calls are watched behind the faults: as the device and the transport get them.
void RecordedRank::operator()(Device& device, Communicator& transport) const {
  RaceDetector detector(device, transport.rank(), first_race);
  RaceDetectingCommunicator detecting(transport, detector);
  RecordingCommunicator recording(detecting, trace);
  FaultyCommunicator communicator(recording, detector, faults);
  OverlapRecorder overlaps(detector, trace, transport.rank());
  FaultyDevice faulty(overlaps, faults, transport.rank());
  Recorder recorder(trace, detector, transport.rank(), checked_steps, after_each_step);
  train_rank(job, faulty, communicator, recorder);
}

}  // namespace parity
