#include "harness/processes/joined_job.h"

#include <atomic>
#include <csignal>
#include <future>

#include <fmt/core.h>

#include "core/environment.h"
#include "core/error.h"
#include "core/text.h"
#include "harness/processes/supervisor.h"
#include "harness/processes/worker.h"

namespace parity {
namespace {

using namespace message;

class JoinedJob final : public WorkerPool {
 public:
  JoinedJob(const Launcher& launcher, WorkerLinks& links) : launcher_(launcher), links_(links) {}

  std::optional<Obstacle> find_obstacle(const Layout& layout) const override {
    if (layout.world() > launcher_.processes) {
      return Obstacle{{"transport"},
                      fmt::format("the layout has {} ranks, and {} started {}", layout.world(),
                                  launcher_.name, launcher_.processes),
                      fmt::format("start {} processes or more, or run parity without {}",
                                  layout.world(), launcher_.name)};
    }
    if (layout.transport == TransportKind::mpi && launcher_.mpi == Launcher::Mpi::absent) {
      return Obstacle{{"transport"},
                      fmt::format("{} does not start an MPI job", launcher_.name),
                      "use mpirun, or set transport = \"gloo\""};
    }
    return std::nullopt;
  }

  bool starts_processes() const override { return false; }

  void require_intact() const override {
    if (broken_) throw Breakdown("it was not run, because in an earlier case " + why_broken_);
  }

  void run(const Layout& /*layout*/, const Assignment& assignment, Observations& seen) override {
    const std::lock_guard one_case_at_a_time(mutex_);
    require_intact();
    try {
      supervise(links_, assignment, seen);
    } catch (const Breakdown& breakdown) {
      // The launcher now ends the other processes, and the result has yet to be written.
      (void)std::signal(SIGTERM, SIG_IGN);
      fmt::print(stderr, "parity: {}\n", printable(breakdown.what()));
      why_broken_ = breakdown.what();
      broken_ = true;
      throw;
    }
  }

 private:
  const Launcher& launcher_;
  WorkerLinks& links_;
  std::mutex mutex_;
  std::string why_broken_;
  std::atomic<bool> broken_ = false;
};

constexpr const char* kAddressFile = "address";

std::optional<Invitation> read_invitation(const Path& meeting) {
  std::string line;
  if (appears(meeting / kAddressFile)) std::getline(std::ifstream(meeting / kAddressFile), line);
  return parse_invitation(line);
}

std::string own_host(const Launcher& launcher) {
  if (launcher.on_one_machine) return kLoopback;
  return environment("PARITY_HOST").value_or(launcher.host.value_or(host_name()));
}

void gather(WorkerLinks& links, const Launcher& launcher, const Path& meeting,
            const std::function<void()>& start_own_rank) {
  const ScratchFolder folder(meeting);
  write_atomically(meeting / kAddressFile, [&](std::ostream& file) {
    file << to_string(links.invitation(own_host(launcher)));
  });
  start_own_rank();
  try {
    links.gather(launcher.processes, launcher.mpi == Launcher::Mpi::present);
  } catch (const std::runtime_error& error) {
    throw InputError({launcher.name, error.what(),
                      "start all the processes together, with one --out on a shared file system; "
                      "or, if this is no such job, unset the launcher's rank variables"});
  }
}

}  // namespace

int take_part_in_job(const Launcher& launcher, const Path& folder, double timeout,
                     const std::function<int(const Recruit&)>& judge) {
  const Path meeting = folder / (".job-" + launcher.job);
  if (launcher.rank > 0) {
    return serve_as_rank(launcher.rank, [&] { return read_invitation(meeting); }, timeout);
  }

  WorkerLinks links(launcher.on_one_machine ? kLoopback : kEveryAddress, timeout);
  JoinedJob job(launcher, links);
  std::future<int> own_rank;
  const int status = judge([&]() -> WorkerPool& {
    gather(links, launcher, meeting, [&] {
      own_rank = std::async(std::launch::async, [invitation = links.invitation(kLoopback)] {
        return serve_as_rank(0, [&] { return invitation; }, /*timeout=*/0);
      });
    });
    return job;
  });
  (void)std::fflush(nullptr);  // a rank that is dismissed in the middle of a case ends the process
  links.tell_all(Dismissal{status});
  links.stop_listening();
  return status;
}

}  // namespace parity
