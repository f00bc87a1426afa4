#include "harness/ranks/backends.h"

#include <cstdlib>
#include <set>
#include <sstream>

#include <fmt/core.h>

#include "core/machine.h"
#include "kernels/cpu/cpu_device.h"
#include "parallel/comm/over_wire.h"

namespace parity {
namespace {

// Calls in a discarded `if constexpr` need no definition.
constexpr bool kHasCuda = PARITY_HAS_CUDA;
constexpr bool kHasNccl = PARITY_HAS_NCCL;
constexpr bool kHasMpi = PARITY_HAS_MPI;
constexpr bool kHasGloo = PARITY_HAS_GLOO;

Obstacle absent(const char* key, std::string_view name, std::string_view install,
                const std::string& built) {
  return {{key},
          fmt::format("this build has no {} {}", name, key),
          fmt::format("install {} and build again, or set {} to one of: {}", install, key, built)};
}

int count_cards(DeviceKind kind) {
  if constexpr (kHasCuda) {
    if (kind == DeviceKind::cuda) return count_cuda_cards();
  }
  return 1;
}

// NCCL refuses two ranks on one card, unless each seems to be a machine of its own. They then talk
// over sockets, which is slow but computes the same.
void let_ranks_share_cards(const Place& place) {
  // NOLINTBEGIN(concurrency-mt-unsafe): NCCL has no other way to be told
  setenv("NCCL_HOSTID", fmt::format("parity-rank-{}", place.rank).c_str(), /*replace=*/1);
  const auto by_default = [](const char* name, const char* value) { setenv(name, value, 0); };
  // NOLINTEND(concurrency-mt-unsafe)
  by_default("NCCL_NET", "Socket");
  by_default("NCCL_MAX_CTAS", "2");
  by_default("NCCL_RAS_ENABLE", "0");
  by_default("NCCL_NVLS_ENABLE", "0");
  for (const char* name : {"NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"}) {
    by_default(name, "1");
  }
  if (is_loopback(place.address)) by_default("NCCL_SOCKET_IFNAME", "lo");
}

// A value that one process leaves in the case's folder for the others.
void post(const Place& place, const std::string& name, std::string_view bytes) {
  write_atomically(Path(place.folder) / name, [&](std::ostream& file) { file << bytes; });
}

std::string fetch(const Place& place, const std::string& name) {
  const Path path = Path(place.folder) / name;
  if (!appears_within(path, place.patience)) {
    throw std::runtime_error("no other rank wrote " + path.string());
  }
  return (std::ostringstream() << open_for_reading(path).rdbuf()).str();
}

// Over the whole job, because NCCL reads its settings only once.
bool do_processes_share_a_card(const Place& place) {
  std::string own = fmt::format("none {}", place.rank);
  if constexpr (kHasCuda) {
    if (!why_no_cuda_card()) {
      own = host_name() + " " + cuda_bus_id(place.local_rank % count_cuda_cards());
    }
  }
  post(place, fmt::format("card{}", place.rank), own);
  std::set<std::string> cards;
  for (int rank = 0; rank < place.processes; ++rank) {
    cards.insert(fetch(place, fmt::format("card{}", rank)));
  }
  return std::ssize(cards) < place.processes;
}

}  // namespace

std::string built_devices() { return kHasCuda ? "cpu, cuda" : "cpu"; }

std::string built_transports() {
  return fmt::format("local{}{}{}", kHasMpi ? ", mpi" : "", kHasGloo ? ", gloo" : "",
                     kHasNccl ? ", nccl" : "");
}

std::optional<Obstacle> find_missing_backend(const Layout& layout) {
  const auto lacks = [&](TransportKind kind, bool built) {
    return layout.transport == kind && !built;
  };
  if (layout.device == DeviceKind::cuda && !kHasCuda) {
    return absent("device", "cuda", "the CUDA toolkit", built_devices());
  }
  if (lacks(TransportKind::mpi, kHasMpi)) {
    return absent("transport", "mpi", "libopenmpi-dev", built_transports());
  }
  if (lacks(TransportKind::gloo, kHasGloo)) {
    return absent("transport", "gloo", "libgloo-dev", built_transports());
  }
  if (lacks(TransportKind::nccl, kHasNccl)) {
    return absent("transport", "nccl", "NCCL", built_transports());
  }
  if constexpr (kHasCuda) {
    if (layout.device != DeviceKind::cuda) return std::nullopt;
    if (const auto why = why_no_cuda_card()) {
      return Obstacle{{"device"},
                      "device = \"cuda\" cannot run: " + *why,
                      "use a machine with a GPU, or set device = \"cpu\""};
    }
  }
  return std::nullopt;
}

std::unique_ptr<Device> open_device(DeviceKind kind, ThreadPool& pool, [[maybe_unused]] int card) {
  if (kind == DeviceKind::cpu) return std::make_unique<CpuDevice>(pool);
  if constexpr (kHasCuda) return open_cuda_device(card);
  throw std::logic_error("this build has no cuda device");
}

std::optional<std::string> mpi_launcher() {
  if (!kHasMpi) return std::nullopt;
  std::error_code absent;
  return std::filesystem::exists(PARITY_MPIEXEC, absent) ? PARITY_MPIEXEC : "mpiexec";
}

void Backends::prepare(const Layout& layout, SideChannel& channel) {
  const WaitingForPeers waiting(channel);
  if constexpr (kHasMpi) {
    const bool needed = layout.transport == TransportKind::mpi ||
                        (layout.transport == TransportKind::nccl && place_.under_mpi);
    if (needed && !mpi_) mpi_ = connect_mpi(place_.rank, place_.processes);
  }
  if (layout.transport == TransportKind::nccl) {
    shares_cards_ = do_processes_share_a_card(place_);
    if (shares_cards_) let_ranks_share_cards(place_);
  }
}

void Backends::run_rank(const Layout& layout, std::uint64_t seed, int threads, SideChannel& channel,
                        const RankBody& body) {
  if (const auto missing = find_missing_backend(layout)) throw std::runtime_error(missing->cause);
  pool_ = std::make_unique<ThreadPool>(
      threads > 0 ? threads : std::max(1, usable_cores() / place_.local_processes));
  device_ = open_device(layout.device, *pool_, place_.local_rank % count_cards(layout.device));
  if (layout.transport == TransportKind::nccl) return run_over_nccl(layout.world(), channel, body);

  if constexpr (kHasGloo) {
    if (layout.transport == TransportKind::gloo) {
      const WaitingForPeers waiting(channel);
      gloo_ = connect_gloo(place_.rank, layout.world(), place_.folder, place_.address,
                           Seconds(place_.patience));
    }
  }
  run_over_wire(place_.rank, *device_, gloo_ ? *gloo_ : *mpi_, channel, seed + place_.rank, body);
}

void Backends::run_over_nccl([[maybe_unused]] int world, SideChannel& channel,
                             const RankBody& body) {
  [[maybe_unused]] const Broadcast share_id = [&](std::span<std::byte> id) {
    const WaitingForPeers waiting(channel);
    broadcast(world, id);
  };
  if constexpr (kHasNccl) {
    nccl_ = connect_nccl(place_.rank, world, dynamic_cast<CudaDevice&>(*device_), share_id, channel,
                         Seconds(place_.patience));
  }
  nccl_->run(body);
}

void Backends::broadcast(int world, std::span<std::byte> bytes) {
  if (!mpi_) {
    char* const text = reinterpret_cast<char*>(bytes.data());
    if (place_.rank == 0) post(place_, "nccl-id", {text, bytes.size()});
    fetch(place_, "nccl-id").copy(text, bytes.size());
    return;
  }
  if (place_.rank > 0) return mpi_->exchange({}, std::array{Wire::Message{0, 0, bytes}});
  std::vector<Wire::Message> sends;
  for (int peer = 1; peer < world; ++peer) sends.push_back({peer, 0, bytes});
  mpi_->exchange(sends, {});
}

// NCCL goes first: the device waits for its streams, which may be stuck in a collective.
void Backends::disconnect() {
  nccl_.reset();
  gloo_.reset();
  device_.reset();
}

}  // namespace parity
