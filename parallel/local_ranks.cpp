#include "parallel/local_ranks.h"

namespace parity {

void run_local_ranks(int world, Device& device, std::uint64_t seed, const RankBody& body) {
  Scheduler scheduler(seed);
  LocalNetwork network(scheduler, device);
  std::deque<QueuedDevice> streams;
  std::deque<LocalCommunicator> communicators;
  for (int rank = 0; rank < world; ++rank) {
    communicators.emplace_back(network, streams.emplace_back(device, scheduler), rank);
    scheduler.spawn([&, rank] { body(streams[rank], communicators[rank]); });
  }
  if (scheduler.run() == Scheduler::Outcome::deadlock) throw Deadlock(network.stuck_calls());
}

}  // namespace parity
