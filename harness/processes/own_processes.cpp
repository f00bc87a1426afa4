#include "harness/processes/own_processes.h"

#include <algorithm>
#include <cmath>
#include <csignal>

#include <fmt/core.h>

#include "core/environment.h"
#include "core/error.h"
#include "harness/processes/supervisor.h"
#include "harness/processes/worker.h"

namespace parity {
namespace {

using namespace std::chrono_literals;

constexpr const char* kRankVariable = "PARITY_RANK";
constexpr const char* kInvitationVariable = "PARITY_SUPERVISOR";

// As variables, so that another MPI ignores them and the user's own settings win. The ranks talk
// through shared memory, and may be many more than the cores.
Environment open_mpi_settings() {
  Environment settings{{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
                       {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
                       {"OMPI_MCA_hwloc_base_binding_policy", "none"},
                       {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
                       {"OMPI_MCA_mpi_yield_when_idle", "1"},
                       {"OMPI_MCA_oob_tcp_if_include", "lo"},
                       {"OMPI_MCA_pml", "ob1"},
                       {"OMPI_MCA_btl", "self,vader"},
                       {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"}};
  std::erase_if(settings, [](const auto& entry) { return environment(entry.first).has_value(); });
  return settings;
}

// Ends the ranks by the ids that they gave, since under mpiexec they are not our children. An open
// link shows that the id is still theirs.
void kill_members(WorkerLinks& links) {
  for (auto& [rank, member] : links.members()) {
    member.link.receive();
    if (member.link.is_open()) kill(member.pid, SIGKILL);
  }
}

std::string pointer_to(const Path& log) {
  std::error_code absent;
  if (std::filesystem::is_empty(log, absent) || absent) return "";
  return fmt::format("; the ranks' output is in {}", log.string());
}

}  // namespace

RankProcesses::RankProcesses(Command command, TransportKind transport, int world)
    : through_mpi_(transport == TransportKind::mpi) {
  if (through_mpi_) {
    command.arguments.insert(command.arguments.begin(),
                             {mpi_launcher().value(), "-host", fmt::format("localhost:{}", world),
                              "-n", std::to_string(world)});
    command.extra_environment.merge(open_mpi_settings());
    command.extra_environment[kRankVariable] = "mpi";
    children_.emplace_back(command);
    return;
  }
  for (int rank = 0; rank < world; ++rank) {
    command.extra_environment[kRankVariable] = std::to_string(rank);
    children_.emplace_back(command);
  }
}

// mpiexec gets the time to end its own children, and to remove their shared memory.
RankProcesses::~RankProcesses() {
  for (const ChildProcess& child : children_) child.signal(through_mpi_ ? SIGTERM : SIGKILL);
  for (ChildProcess& child : children_) child.wait(10s);
}

bool RankProcesses::succeed(std::chrono::milliseconds longest) {
  return std::ranges::all_of(
      children_, [&](ChildProcess& child) { return child.wait(longest) && child.succeeded(); });
}

std::optional<std::string> RankProcesses::first_failure() {
  for (int rank = 0; rank < std::ssize(children_); ++rank) {
    ChildProcess& child = children_[rank];
    if (!child.wait() || child.succeeded()) continue;
    return fmt::format("{} {}", through_mpi_ ? "mpiexec" : fmt::format("rank {}", rank),
                       child.fate());
  }
  return std::nullopt;
}

std::optional<std::string> RankProcesses::fate_of(int rank) {
  if (through_mpi_ || !children_.at(rank).wait(1s)) return std::nullopt;
  return children_[rank].fate();
}

std::optional<int> started_rank() {
  if (environment(kRankVariable) != "mpi") return environment_number(kRankVariable);
  const auto open_mpi = environment_number("OMPI_COMM_WORLD_RANK");
  return open_mpi ? open_mpi : environment_number("PMI_RANK");
}

void OwnProcesses::run(const Layout& layout, const message::Assignment& assignment,
                       Observations& seen) {
  const Path log = Path(assignment.trace_folder) / "output.log";
  std::filesystem::remove(log);
  WorkerLinks links(kLoopback, timeout_);
  RankProcesses processes({{own_program(), "rank"},
                           {{kInvitationVariable, to_string(links.invitation(kLoopback))}},
                           log},
                          layout.transport, layout.world());
  try {
    links.gather(layout.world(), /*under_mpi=*/false, [&] {
      if (const auto failure = processes.first_failure()) throw Breakdown(*failure);
    });
  } catch (const std::runtime_error& error) {
    kill_members(links);
    throw Breakdown(fmt::format("the ranks did not start: {}{}", error.what(), pointer_to(log)));
  }

  std::exception_ptr finding;
  try {
    supervise(links, assignment, seen);
  } catch (const Breakdown& breakdown) {
    kill_members(links);
    const auto lost = breakdown.lost_rank();
    const auto fate = lost ? processes.fate_of(*lost) : std::nullopt;
    throw Breakdown(breakdown.what() + (fate ? ": it " + *fate : "") + pointer_to(log));
  } catch (...) {
    finding = std::current_exception();
  }

  // A crash on the way out, or a sanitizer's report, must not pass unseen.
  links.tell_all(message::Dismissal{0});
  const bool ended_well = processes.succeed(std::chrono::seconds(std::lround(timeout_) + 1));
  if (finding) std::rethrow_exception(finding);
  if (!ended_well) {
    throw Breakdown(fmt::format("after the last step, {}{}",
                                processes.first_failure().value_or("a rank did not exit"),
                                pointer_to(log)));
  }
  std::filesystem::remove(log);
}

int serve_own_supervisor() {
  const auto rank = started_rank();
  auto invitation = message::parse_invitation(environment(kInvitationVariable).value_or(""));
  if (!rank || !invitation) {
    throw InputError({{"parity rank"}, "only parity itself starts this command", "use parity run"});
  }
  return serve_as_rank(*rank, [&] { return invitation; }, /*timeout=*/0);
}

}  // namespace parity
