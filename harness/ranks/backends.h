#pragma once

#include "core/child_process.h"
#include "core/thread_pool.h"
#include "parallel/comm/nccl.h"
#include "parallel/comm/wire.h"
#include "scenarios/layout_constraints.h"

// The one place that knows which devices and transports this build has.
namespace parity {

// Why this build on this machine cannot run a layout.
std::optional<Obstacle> find_missing_backend(const Layout& layout);

// "cpu, cuda" and "local, gloo".
std::string built_devices();
std::string built_transports();

std::unique_ptr<Device> open_device(DeviceKind kind, ThreadPool& pool, int card = 0);

// The mpiexec that belongs to this build's MPI, if it has one.
std::optional<std::string> mpi_launcher();

// A process among those that were started together. A case takes the first `world` of them.
struct Place {
  int rank = 0;
  int processes = 1;
  int local_rank = 0;  // among those on its machine
  int local_processes = 1;
  bool under_mpi = false;
  std::string address = kLoopback;  // its own, as the others can reach it
  std::string folder;               // fresh for each case, and seen by all
  double patience = 60;             // seconds until a transport gives up on its peers
};

// What one process keeps from case to case, since MPI can start only once.
class Backends {
 public:
  explicit Backends(Place place) : place_(std::move(place)) {}

  void move_to(std::string fresh_folder) { place_.folder = std::move(fresh_folder); }

  // All the processes call this together, also those that the layout leaves idle.
  void prepare(const Layout& layout, SideChannel& channel);

  // After prepare() for nccl: whether it has to go through sockets.
  bool shares_cards() const { return shares_cards_; }

  // Connects to the other ranks and runs `body`. With 0 threads it takes its share of the cores.
  void run_rank(const Layout& layout, std::uint64_t seed, int threads, SideChannel& channel,
                const RankBody& body);

  // Call it when all ranks have finished: before that they may still need the connections.
  void disconnect();

 private:
  void run_over_nccl(int world, SideChannel& channel, const RankBody& body);
  void broadcast(int world, std::span<std::byte> bytes);

  Place place_;
  bool shares_cards_ = false;
  std::unique_ptr<Wire> mpi_;
  std::unique_ptr<ThreadPool> pool_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Wire> gloo_;
  std::unique_ptr<NcclTransport> nccl_;
};

}  // namespace parity
