#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "scenarios/workload.h"

namespace parity {

enum class ScheduleKind : std::uint8_t {
  gpipe,
  one_f_one_b,
  interleaved,
  looped_bfs,
  interleaved_zero_bubble
};
inline constexpr std::array<std::string_view, 5> kScheduleNames{
    "GPipe", "1F1B", "Interleaved1F1B", "LoopedBFS", "InterleavedZeroBubble"};

enum class DeviceKind : std::uint8_t { cpu, cuda };
inline constexpr std::array<std::string_view, 2> kDeviceNames{"cpu", "cuda"};

enum class TransportKind : std::uint8_t { local, mpi, gloo, nccl };
inline constexpr std::array<std::string_view, 4> kTransportNames{"local", "mpi", "gloo", "nccl"};

std::string_view name_of(ScheduleKind kind);
std::string_view name_of(DeviceKind kind);
std::string_view name_of(TransportKind kind);

int default_stages_per_rank(ScheduleKind kind);

// How a workload is computed. It may change round-off, and nothing else.
struct Layout {
  int pp = 1;  // the mesh, outermost first
  int fsdp = 1;
  int tp = 1;
  int microbatches = 1;  // for each data-parallel rank
  ScheduleKind schedule = ScheduleKind::one_f_one_b;
  int stages_per_rank = 1;
  Dtype dtype = Dtype::fp32;
  DeviceKind device = DeviceKind::cpu;
  TransportKind transport = TransportKind::local;

  int world() const { return pp * fsdp * tp; }
  int stages() const { return pp * stages_per_rank; }

  friend bool operator==(const Layout&, const Layout&) = default;
};

// The keys that are not at their defaults, and the dtype: "fsdp2-tp2-fp32".
std::string name_of(const Layout& layout);

// Every key, as a JSON object.
std::string to_json(const Layout& layout);

// Why a layout cannot run a workload.
struct Obstacle {
  std::string key;  // the layout key to blame
  std::string cause;
  std::string remedy;
};

std::optional<Obstacle> find_obstacle(const Layout& layout, const Workload& workload);

}  // namespace parity
