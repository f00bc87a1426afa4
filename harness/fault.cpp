#include "harness/fault.h"

#include <limits>

#include <fmt/core.h>
#include <fnmatch.h>

#include "scenarios/scenario_file.h"

namespace parity {

Fault parse_fault(const std::string& text) {
  constexpr std::array<std::string_view, 3> kEffects{"skip", "scale", "cast"};
  constexpr std::string_view kExample = "--inject site=model.layers.3.mlp/all_reduce,effect=skip";
  Settings keys = parse_key_list(text, {"fault", "--inject " + text}, kExample);
  const auto read_number = [&](const char* name) -> std::optional<int> {
    const auto setting = keys.take(name);
    if (!setting) return std::nullopt;
    return setting->integer(0, std::numeric_limits<int>::max());
  };
  const auto site = keys.take("site");
  const auto effect = keys.take("effect");
  const auto rank = read_number("rank");
  const auto step = read_number("step");
  keys.reject_unknown();
  if (!site || !effect) {
    throw InputError({keys.where(), "a fault needs a site and an effect",
                      fmt::format("write it like {}", kExample)});
  }
  return {text, site->text(), static_cast<Effect>(effect->choice(kEffects)), rank, step};
}

bool FaultPlan::strikes(Effect effect, const Site& site, int rank) {
  bool any = false;
  for (std::size_t i = 0; i < faults_.size(); ++i) {
    const Fault& fault = faults_[i];
    if (fault.effect == effect && fault.rank.value_or(rank) == rank &&
        fault.step.value_or(site.step) == site.step &&
        fnmatch(fault.site.c_str(), to_string(site).c_str(), 0) == 0) {
      struck_[i] = any = true;
    }
  }
  return any;
}

}  // namespace parity
