#include "harness/recorded_rank.h"

#include "harness/fault_decorators.h"
#include "parallel/recording.h"

namespace parity {

// Calls are recorded behind the faults: as the transport gets them.
void RecordedRank::operator()(Device& device, Communicator& transport) const {
  RecordingCommunicator recording(transport, trace);
  FaultyCommunicator communicator(recording, device, faults);
  FaultyDevice faulty(device, faults, transport.rank());
  Recorder recorder(trace, device, transport.rank(), checked_steps, after_each_step);
  train_rank(job, faulty, communicator, recorder);
}

}  // namespace parity
