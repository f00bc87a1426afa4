#include "compare/finding.h"

#include <cmath>

#include <fmt/core.h>

namespace parity {

std::string_view name_of(Check check) { return kCheckNames.at(static_cast<int>(check)); }
std::string_view name_of(Rule rule) { return kRuleNames.at(static_cast<int>(rule)); }

Check check_of(Metric metric) {
  return std::array{Check::loss, Check::grad_norm, Check::val_loss}.at(static_cast<int>(metric));
}

Subject subject_of(Check check, const TensorKey& key) {
  return {check, key.step, key.name, key.kind};
}

std::string describe(const TensorKey& key) {
  constexpr std::array<std::string_view, kKindNames.size()> kPhrases{
      "{} at the start of the step",
      "exp_avg of {} at the start of the step",
      "exp_avg_sq of {} at the start of the step",
      "the output of {}",
      "the gradient of the output of {}",
      "the gradient of {}",
      "{} after the update",
      "exp_avg of {} after the update",
      "exp_avg_sq of {} after the update",
      "the output of {} on validation batch {}"};
  if (key.kind == Kind::activation && key.occurrence > 0)
    return "the recomputed output of " + key.name;
  return fmt::format(fmt::runtime(kPhrases.at(static_cast<int>(key.kind))), key.name,
                     key.occurrence);
}

double Measurement::share() const {
  if (error == 0 && limit == 0) return 0;
  const double ratio = error / limit;
  return std::isnan(ratio) ? HUGE_VAL : ratio;
}

}  // namespace parity
