#include "harness/processes/worker.h"

#include <algorithm>

#include <fmt/core.h>
#include <unistd.h>

#include "harness/processes/stopwatch.h"
#include "harness/processes/supervisor_link.h"
#include "harness/ranks/case_folder.h"
#include "harness/ranks/traced_rank.h"
#include "reports/json.h"
#include "scenarios/scenario.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

using namespace message;

void run_rank(const Assignment& assignment, int rank, Backends& backends, SupervisorLink& link,
              Report& report) {
  const Scenario scenario = read_scenario(assignment.scenario);
  const auto one = std::ranges::find(scenario.cases, assignment.case_name, &Case::name);
  if (one == scenario.cases.end()) throw std::logic_error("the scenario lacks the case");
  if (!appears(assignment.meeting_folder)) {
    throw InputError({assignment.trace_folder,
                      "this process does not see the folder that rank 0 made",
                      "put --out on a file system that all the machines share"});
  }
  const Layout& layout = one->layout_at(assignment.leg.first_step);
  backends.move_to(assignment.meeting_folder);
  backends.prepare(layout, link);
  if (layout.transport == TransportKind::nccl && backends.shares_cards()) {
    report.notes = {"processes shared a card, so NCCL used sockets, not NVLink or InfiniBand"};
  }
  if (rank >= layout.world()) return;

  const SeedData seed = make_seed(scenario.workload, scenario.seed_dir);
  Job job(scenario.workload, seed, *one, assignment.leg, checkpoint_in(assignment.trace_folder));
  PlantedFaults faults(job, parse_faults(assignment.faults), assignment.interleaving);
  TraceWriter trace(trace_in(assignment.trace_folder, job.leg, rank), to_json(job.layout));
  const TracedRank body{job, trace, faults, assignment.checked_steps, [&] { link.note_step(); }};
  try {
    backends.run_rank(job.layout, assignment.interleaving, assignment.threads, link, body);
    trace.complete();
  } catch (const Halted&) {
    trace.halt();
  }
  report.struck = faults.struck();
}

int serve(SupervisorLink& link, const Place& place) {
  Backends backends(place);
  while (true) {
    const auto task = link.next_task();
    if (const auto* dismissal = std::get_if<Dismissal>(&task)) return dismissal->exit_status;
    const auto& assignment = std::get<Assignment>(task);
    Report report;
    try {
      run_rank(assignment, place.rank, backends, link, report);
    } catch (const std::exception& error) {
      report.error = in_one_line(error);
    }
    link.report(report);
    backends.disconnect();
  }
}

// Empty if that is not our supervisor, as with the invitation of a job that was killed.
std::optional<int> try_to_serve(int rank, const Invitation& invitation) {
  auto socket = Socket::connect(invitation.host, invitation.port);
  if (!socket) return std::nullopt;
  Link link(*std::move(socket));
  link.send(Hello{invitation.token, rank, getpid(), host_name(), std::string(version())});
  while (link.is_open()) {  // the supervisor decides how long to wait for the others
    Socket::wait_for_any(std::array{&link.socket()}, kTick);
    std::vector<Any> messages = link.receive();
    if (messages.empty()) continue;
    if (const auto* dismissal = std::get_if<Dismissal>(&messages.front()))
      return dismissal->exit_status;
    if (!std::holds_alternative<Welcome>(messages.front())) break;
    const Welcome welcome = std::get<Welcome>(messages.front());
    SupervisorLink supervisor(std::move(link), welcome, std::move(messages));
    return serve(supervisor, welcome.place);
  }
  return std::nullopt;
}

}  // namespace

int serve_as_rank(int rank, const std::function<std::optional<Invitation>()>& find,
                  double timeout) {
  const auto deadline = std::chrono::steady_clock::now() + Seconds(timeout);
  std::optional<Invitation> invitation;
  do {
    invitation = find();
    const auto status = invitation ? try_to_serve(rank, *invitation) : std::nullopt;
    if (status) return *status;
    std::this_thread::sleep_for(kTick);
  } while (std::chrono::steady_clock::now() < deadline);

  const std::string where = fmt::format("rank {}", rank);
  if (!invitation) {
    throw InputError({where, fmt::format("rank 0 left no address within {:g} s", timeout),
                      "start all the processes together, with one --out on a shared file system"});
  }
  throw InputError(
      {where, fmt::format("rank 0 does not answer at {}:{}", invitation->host, invitation->port),
       "on rank 0, set PARITY_HOST to a name or address that the others can reach"});
}

}  // namespace parity
