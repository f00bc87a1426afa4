#pragma once

#include <fmt/core.h>

#include "scenarios/cases.h"

// The names in a case's folder.
namespace parity {

inline Path checkpoint_in(const Path& folder) { return folder / "checkpoint"; }
inline Path one_rank_in(const Path& folder) { return folder / ".one_rank"; }
inline Path repeat_in(const Path& folder) { return folder / "repeat"; }
inline Path uninterrupted_in(const Path& folder) { return folder / "uninterrupted"; }

// That of one rank, or without one that of all the local ranks.
inline Path trace_in(const Path& folder, Leg leg, std::optional<int> rank = {}) {
  return folder / fmt::format("{}{}.h5", leg.first_step > 1 ? "resumed_" : "",
                              rank ? fmt::format("rank{}", *rank) : "trace");
}

}  // namespace parity
