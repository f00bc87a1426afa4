#include "scenarios/layout.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/hash.h"

namespace parity {
namespace {

// A case's name is also that of a folder.
std::string name_part(const Layout& layout) {
  if (!layout.schedule_file) return layout.schedule_name();
  std::string name = layout.schedule_file->path.stem().string().substr(0, 30);
  std::ranges::replace_if(
      name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return name + "_csv";
}

std::string depths_part(const Layout& layout) {
  const std::string depths = fmt::format("{}", fmt::join(layout.layers_per_stage, "_"));
  return depths.size() <= 16 ? depths : fmt::format("_{:08x}", hash_more(0, depths) >> 32);
}

}  // namespace

std::string_view name_of(CpMethod method) { return kCpMethodNames.at(static_cast<int>(method)); }
std::string_view name_of(DeviceKind kind) { return kDeviceNames.at(static_cast<int>(kind)); }
std::string_view name_of(TransportKind kind) { return kTransportNames.at(static_cast<int>(kind)); }

int default_stages_per_rank(ScheduleKind kind) { return kind <= ScheduleKind::one_f_one_b ? 1 : 2; }

std::string Layout::schedule_name() const {
  if (schedule_file) return schedule_file->path.filename();
  return std::string(kScheduleNames.at(static_cast<int>(schedule)));
}

Range Layout::layers_of_stage(int stage, Index layers) const {
  const auto before = [&](int s) -> Index {
    if (layers_per_stage.empty()) {
      return std::max(0, s - encoder_stages) * layers / (stages() - encoder_stages);
    }
    return std::accumulate(layers_per_stage.begin(), layers_per_stage.begin() + s, 0);
  };
  return {before(stage), before(stage + 1) - before(stage)};
}

std::string name_of(const Layout& layout) {
  std::string name;
  const auto word = [&](bool present, std::string_view text) {
    if (present) name.append(text).append("-");
  };
  const auto count = [&](std::string_view key, int value, int usual) {
    word(value != usual, fmt::format("{}{}", key, value));
  };
  const Layout usual;
  count("dp", layout.dp, usual.dp);
  count("fsdp", layout.fsdp, usual.fsdp);
  count("tp", layout.tp, usual.tp);
  count("cp", layout.cp, usual.cp);
  count("pp", layout.pp, usual.pp);
  word(layout.schedule != usual.schedule, name_part(layout));
  if (!layout.schedule_file) {
    count("stages_per_rank", layout.stages_per_rank, default_stages_per_rank(layout.schedule));
  }
  word(!layout.layers_per_stage.empty(), "layers" + depths_part(layout));
  count("encoder_stages", layout.encoder_stages, usual.encoder_stages);
  count("microbatches", layout.microbatches, usual.microbatches);
  word(layout.cp_method != usual.cp_method, name_of(layout.cp_method));
  word(layout.sp, layout.tp_overlap ? "tp_overlap" : "sp");
  word(layout.recompute, "recompute");
  word(layout.exact, "exact");
  word(layout.device != usual.device, name_of(layout.device));
  word(layout.transport != usual.transport, name_of(layout.transport));
  return name.append(name_of(layout.dtype));
}

std::string to_json(const Layout& layout) {
  nlohmann::ordered_json json{{"pp", layout.pp},
                              {"dp", layout.dp},
                              {"fsdp", layout.fsdp},
                              {"cp", layout.cp},
                              {"tp", layout.tp},
                              {"microbatches", layout.microbatches},
                              {"schedule", layout.schedule_name()},
                              {"stages_per_rank", layout.stages_per_rank},
                              {"layers_per_stage", layout.layers_per_stage},
                              {"encoder_stages", layout.encoder_stages},
                              {"cp_method", name_of(layout.cp_method)},
                              {"sp", layout.sp},
                              {"tp_overlap", layout.tp_overlap},
                              {"recompute", layout.recompute},
                              {"exact", layout.exact},
                              {"dtype", name_of(layout.dtype)},
                              {"device", name_of(layout.device)},
                              {"transport", name_of(layout.transport)}};
  if (layout.layers_per_stage.empty()) json.erase("layers_per_stage");
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace parity
