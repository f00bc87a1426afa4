#pragma once

#include <span>

#include "compare/rules/limits.h"
#include "trace/logs/log.h"

namespace parity {

// Two correct runs drift apart after this many steps, by more than a fixed limit can allow for.
inline constexpr int kCloseSteps = 10;

// A relative limit beyond this means nothing.
constexpr double widest_limit(Metric metric) { return metric == Metric::grad_norm ? 0.5 : 0.05; }

// The right curves, and how far round-off may take a run from them.
struct CurveBand {
  enum class Basis : std::uint8_t { jitter, baseline, bits };

  Basis basis = Basis::jitter;
  std::string name = "the free-running reference";
  Log expected;
  // Relative. Infinite where drift has made it too wide to mean anything, and absent where the
  // expected curve is not finite itself.
  Curves limit;
  // The limits hold only if each entry of the log is one step, which the log does not say.
  bool presumes_steps = false;
  double doubtful_norm = 0;  // a gradient norm within this may only have been summed inexactly
  std::optional<std::string> flaw;  // why the limits cannot be trusted
};

// `jittered` are runs of the reference in the working precision, each with its own round-off. The
// band depends on the workload and the precision alone, so all layouts share it.
CurveBand band_of_reference(const Curves& reference, std::span<const Curves> jittered,
                            Precision precision);

// `noise` is the baseline again, with other round-off. Without it the limits are fixed ones.
CurveBand band_of_baseline(const Log& baseline, const Log* noise,
                           std::optional<Precision> precision);

CurveBand band_of_bits(const Log& baseline, std::string name);

}  // namespace parity
