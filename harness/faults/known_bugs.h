#pragma once

#include <span>
#include <string_view>

namespace parity {

struct Planting;

// A bug that was reported in a real trainer, planted by its effect. docs/faults.md gives its
// source.
struct KnownBug {
  std::string_view id;
  std::string_view needs;  // of a case, for it to strike
  void (*plant)(Planting&);
};

std::span<const KnownBug> known_bugs();

}  // namespace parity
