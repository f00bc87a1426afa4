#include "scenarios/layout.h"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "core/text.h"

namespace parity {
namespace {

// Each local rank's stack takes two of Linux's default 65,530 memory mappings.
constexpr Index kMaxRanks = 16384;

bool has_one_stage_per_rank(ScheduleKind kind) {
  return kind == ScheduleKind::gpipe || kind == ScheduleKind::one_f_one_b;
}

std::string divisors_of(Index number) {
  std::vector<Index> divisors;
  for (Index d = 1; d <= number && divisors.size() < 16; ++d) {
    if (number % d == 0) divisors.push_back(d);
  }
  return fmt::format("{}", fmt::join(divisors, ", "));
}

std::optional<Obstacle> mesh_obstacle(const Layout& layout, const Workload& workload) {
  const Index ranks = Index{layout.pp} * layout.fsdp * layout.tp;
  if (ranks > kMaxRanks) {
    return Obstacle{"fsdp",
                    fmt::format("pp {} × fsdp {} × tp {} = {} ranks, over the limit of {}",
                                layout.pp, layout.fsdp, layout.tp, ranks, kMaxRanks),
                    "use a smaller mesh"};
  }
  const Index heads = workload.model.num_key_value_heads;
  if (heads % layout.tp != 0) {
    return Obstacle{
        "tp", fmt::format("tp = {} does not divide num_key_value_heads = {}", layout.tp, heads),
        fmt::format("each rank holds whole heads; set tp to one of {}", divisors_of(heads))};
  }
  const Index rows = workload.data.global_batch;
  if (rows % layout.fsdp != 0) {
    return Obstacle{
        "fsdp", fmt::format("fsdp = {} does not divide global_batch = {}", layout.fsdp, rows),
        fmt::format("each rank takes equally many rows; set fsdp to one of {}", divisors_of(rows))};
  }
  if (rows / layout.fsdp % layout.microbatches != 0) {
    return Obstacle{
        "microbatches",
        fmt::format("fsdp {} × microbatches {} = {} does not divide global_batch = {}", layout.fsdp,
                    layout.microbatches, Index{layout.fsdp} * layout.microbatches, rows),
        fmt::format("microbatches have equally many rows; set microbatches to one of {}",
                    divisors_of(rows / layout.fsdp))};
  }
  return std::nullopt;
}

// The limits on microbatches are PyTorch's, so that a layout means the same in both.
std::optional<Obstacle> pipeline_obstacle(const Layout& layout, const Workload& workload) {
  const std::string_view schedule = name_of(layout.schedule);
  const bool single = has_one_stage_per_rank(layout.schedule);
  if (single && layout.stages_per_rank != 1) {
    return Obstacle{"stages_per_rank",
                    fmt::format("{} runs one stage on each rank, not stages_per_rank = {}",
                                schedule, layout.stages_per_rank),
                    "remove stages_per_rank, or choose a looped schedule such as Interleaved1F1B"};
  }
  const Index layers = workload.model.num_hidden_layers;
  if (layout.stages() > layers) {
    return Obstacle{
        "pp",
        fmt::format("pp {} × stages_per_rank {} = {} stages, but the model has {}", layout.pp,
                    layout.stages_per_rank, layout.stages(), counted(layers, "layer")),
        "each stage holds a layer; lower pp or stages_per_rank, or add layers"};
  }
  if (single && layout.microbatches < layout.pp) {
    return Obstacle{"microbatches",
                    fmt::format("{} needs microbatches ≥ pp, but {} < {}", schedule,
                                layout.microbatches, layout.pp),
                    fmt::format("set microbatches to {} or more", layout.pp)};
  }
  const int rounds = std::max(1, layout.microbatches / layout.pp);
  if (!single && layout.schedule != ScheduleKind::looped_bfs && layout.microbatches % rounds != 0) {
    return Obstacle{
        "microbatches",
        fmt::format("{} runs ⌊{} / {}⌋ = {} equal rounds, which do not divide "
                    "microbatches = {}",
                    schedule, layout.microbatches, layout.pp, rounds, layout.microbatches),
        fmt::format("set microbatches to a multiple of pp = {}", layout.pp)};
  }
  return std::nullopt;
}

}  // namespace

std::string_view name_of(ScheduleKind kind) { return kScheduleNames.at(static_cast<int>(kind)); }
std::string_view name_of(DeviceKind kind) { return kDeviceNames.at(static_cast<int>(kind)); }
std::string_view name_of(TransportKind kind) { return kTransportNames.at(static_cast<int>(kind)); }

int default_stages_per_rank(ScheduleKind kind) { return has_one_stage_per_rank(kind) ? 1 : 2; }

std::string name_of(const Layout& layout) {
  std::string name;
  const auto count = [&](std::string_view key, int value, int usual) {
    if (value != usual) name += fmt::format("{}{}-", key, value);
  };
  const auto word = [&](auto value, auto usual) {
    if (value != usual) name += fmt::format("{}-", name_of(value));
  };
  const Layout usual;
  count("fsdp", layout.fsdp, usual.fsdp);
  count("tp", layout.tp, usual.tp);
  count("pp", layout.pp, usual.pp);
  word(layout.schedule, usual.schedule);
  count("stages_per_rank", layout.stages_per_rank, default_stages_per_rank(layout.schedule));
  count("microbatches", layout.microbatches, usual.microbatches);
  word(layout.device, usual.device);
  word(layout.transport, usual.transport);
  return name.append(name_of(layout.dtype));
}

std::string to_json(const Layout& layout) {
  return fmt::format(R"({{"pp": {}, "fsdp": {}, "tp": {}, "microbatches": {}, "schedule": "{}", )"
                     R"("stages_per_rank": {}, "dtype": "{}", "device": "{}", "transport": "{}"}})",
                     layout.pp, layout.fsdp, layout.tp, layout.microbatches,
                     name_of(layout.schedule), layout.stages_per_rank, name_of(layout.dtype),
                     name_of(layout.device), name_of(layout.transport));
}

std::optional<Obstacle> find_obstacle(const Layout& layout, const Workload& workload) {
  if (layout.transport == TransportKind::nccl && layout.device != DeviceKind::cuda) {
    return Obstacle{"transport", "nccl moves only the memory of a GPU, and the device is cpu",
                    "set device = \"cuda\", or choose the transport gloo or mpi"};
  }
  if (auto obstacle = mesh_obstacle(layout, workload)) return obstacle;
  return pipeline_obstacle(layout, workload);
}

}  // namespace parity
