#include "scenarios/layout.h"

#include <algorithm>
#include <numeric>

namespace parity {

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

}  // namespace parity
