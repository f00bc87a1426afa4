#include "parallel/local_ranks.h"

#include <fmt/format.h>

#include "core/text.h"

namespace parity {
namespace {

std::string describe_deadlock(const std::vector<StuckCall>& stuck) {
  constexpr Index kMostShown = 4;
  std::vector<std::string> waits;
  for (const auto& [call, awaited] :
       std::span(stuck).first(std::min(kMostShown, std::ssize(stuck)))) {
    waits.push_back(fmt::format("{} and waits for {}", describe(call), describe_ranks(awaited)));
  }
  if (std::ssize(stuck) > kMostShown) {
    waits.push_back(counted(std::ssize(stuck) - kMostShown, "more waiting rank"));
  }
  return fmt::format("no rank can advance: {}", fmt::join(waits, "; "));
}

}  // namespace

Deadlock::Deadlock(std::vector<StuckCall> stuck)
    : std::runtime_error(describe_deadlock(stuck)), stuck_(std::move(stuck)) {}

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
