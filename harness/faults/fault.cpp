#include "harness/faults/fault.h"

#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "core/text.h"
#include "harness/faults/known_bugs.h"
#include "scenarios/scenario_file.h"

namespace parity {
namespace {

constexpr std::string_view kExample = "--inject site=model.layers.3.mlp/all_reduce,effect=skip";

const KnownBug& known_bug(const std::string& id) {
  std::vector<std::string_view> ids;
  for (const KnownBug& bug : known_bugs()) {
    if (lowercase(bug.id) == lowercase(trimmed(id))) return bug;
    ids.push_back(bug.id);
  }
  throw InputError(
      {"--inject " + id, "no known bug that can be planted has this name",
       fmt::format("choose from {}, or write it like {}", fmt::join(ids, ", "), kExample)});
}

SiteFault parse_site_fault(const std::string& text) {
  Settings keys = parse_key_list(text, {"fault", "--inject " + text}, kExample);
  const auto site = keys.take("site");
  const auto effect = keys.take("effect");
  const auto rank = keys.take("rank");
  const auto step = keys.take("step");
  const auto factor = keys.take("factor");
  const auto bit = keys.take("bit");
  keys.reject_unknown();
  if (!site || !effect) {
    throw InputError({keys.where(), "a fault needs a site and an effect",
                      fmt::format("write it like {}", kExample)});
  }

  SiteFault fault{site->text(), static_cast<Effect>(effect->choice(kEffectNames))};
  constexpr int kMost = std::numeric_limits<int>::max();
  if (rank) fault.rank = rank->integer(0, kMost);
  if (step) fault.step = step->integer(0, kMost);
  if (factor && fault.effect != Effect::scale)
    factor->reject("belongs to effect=scale", "remove the key");
  if (factor) fault.factor = factor->number([](double /*x*/) { return true; }, "a number");
  if (bit && fault.effect != Effect::flip) bit->reject("belongs to effect=flip", "remove the key");
  if (bit) fault.bit = bit->integer(0, 63);
  return fault;
}

}  // namespace

bool applies(Effect effect, Operation operation, const Tensor& result) {
  if (effect == Effect::skip) return true;
  if (operation == Operation::wait) return false;
  const bool is_call = operation == Operation::call;
  switch (effect) {
    case Effect::repeat:
    case Effect::reorder:
      return operation != Operation::feed;
    case Effect::scale:
      return result.dtype() != Dtype::int64 && result.elements() > 0;
    case Effect::cast:
      return is_call || result.dtype() < Dtype::bf16;
    case Effect::reshape:
      return is_call ? result.shape().dimensions() > 0 : result.rows() > 1 && result.columns() > 1;
    case Effect::offset:
      return result.elements() > 1;
    default:
      return result.elements() > 0;
  }
}

std::string Fault::why_harmless() const {
  const auto* bug = std::get_if<const KnownBug*>(&what);
  return fmt::format("the fault {} never struck: {}", text,
                     bug == nullptr ? "it applies to nothing that this case does"
                                    : fmt::format("it needs {}", (*bug)->needs));
}

Fault parse_fault(const std::string& text) {
  if (text.find('=') == std::string::npos) return {text, &known_bug(text)};
  return {text, parse_site_fault(text)};
}

std::vector<Fault> parse_faults(const std::vector<std::string>& texts) {
  std::vector<Fault> faults;
  for (const std::string& text : texts) faults.push_back(parse_fault(text));
  return faults;
}

}  // namespace parity
