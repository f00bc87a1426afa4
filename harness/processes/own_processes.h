#pragma once

#include <deque>

#include "harness/processes/worker_pool.h"

namespace parity {

// Copies of a command on this machine, one for each rank, which end with this object. Each finds
// its rank with started_rank().
class RankProcesses {
 public:
  // For the mpi transport they are started through mpiexec.
  RankProcesses(Command command, TransportKind transport, int world);
  RankProcesses(const RankProcesses&) = delete;
  RankProcesses& operator=(const RankProcesses&) = delete;
  ~RankProcesses();

  // Waits up to `longest` for each, and says whether all have ended well.
  bool succeed(std::chrono::milliseconds longest);

  // "rank 3 exited with status 2", for the first that has ended badly.
  std::optional<std::string> first_failure();

  // How a rank has ended, where that can be known.
  std::optional<std::string> fate_of(int rank);

 private:
  bool through_mpi_;
  std::deque<ChildProcess> children_;
};

std::optional<int> started_rank();

// Starts this program anew for each rank of each case.
class OwnProcesses final : public WorkerPool {
 public:
  explicit OwnProcesses(double timeout) : timeout_(timeout) {}

  std::optional<Obstacle> find_obstacle(const Layout& /*layout*/) const override { return {}; }
  bool starts_processes() const override { return true; }
  void require_intact() const override {}
  void run(const Layout& layout, const message::Assignment& assignment,
           Observations& seen) override;

 private:
  double timeout_;
};

// The command `parity rank`, which those processes run.
int serve_own_supervisor();

}  // namespace parity
