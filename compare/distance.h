#pragma once

#include "trace/reader.h"

// How far two runs of one workload are apart. This uses no rule and no reference, so it can say
// which faults the rules ought to have caught.
namespace parity {

// By step, and by kind of tensor or metric: the largest relative distance.
using Distances = std::map<std::pair<int, std::string_view>, double>;

// Over the tensors whose values both have. Their layouts may differ.
Distances distances_between(const Trace& run, const Trace& other);

enum class Change : std::uint8_t { none, round_off, beyond };
inline constexpr std::array<std::string_view, 3> kChangeNames{"none", "round_off", "beyond"};

// `round_off` is how far a correct run is from `other`.
Change change_from(const Trace& other, const Trace& run, const Distances& round_off);

}  // namespace parity
