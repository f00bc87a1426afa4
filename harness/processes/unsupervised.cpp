#include "harness/processes/unsupervised.h"

#include <fmt/core.h>

#include "core/environment.h"

namespace parity {
namespace {

using namespace std::chrono_literals;

constexpr const char* kFolderVariable = "PARITY_MEETING_FOLDER";

// A rank that left early could take its last messages with it.
void wait_for_all_to_finish(const Place& place) {
  const auto mark = [&](int rank) { return Path(place.folder) / fmt::format("finished{}", rank); };
  write_atomically(mark(place.rank), [](std::ostream& /*file*/) {});
  for (int rank = 0; rank < place.processes; ++rank) {
    if (!appears_within(mark(rank), place.patience)) {
      throw std::runtime_error(fmt::format("rank {} never finished", rank));
    }
  }
}

}  // namespace

std::optional<std::string> run_unsupervised(Command command, const Layout& layout,
                                            const Path& fresh_folder) {
  command.extra_environment[kFolderVariable] = fresh_folder;
  RankProcesses processes(std::move(command), layout.transport, layout.world());
  while (!processes.succeed(50ms)) {
    if (auto failure = processes.first_failure()) return failure;
  }
  return std::nullopt;
}

void run_as_started_rank(const Layout& layout, const RankBody& body) {
  const int rank = started_rank().value();
  const Place place{.rank = rank,
                    .processes = layout.world(),
                    .local_rank = rank,
                    .local_processes = layout.world(),
                    .folder = environment(kFolderVariable).value()};
  NoSideChannel channel;
  Backends backends(place);
  backends.prepare(layout, channel);
  backends.run_rank(layout, /*seed=*/0, /*threads=*/0, channel, body);
  wait_for_all_to_finish(place);
}

}  // namespace parity
