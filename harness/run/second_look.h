#pragma once

#include <cstdint>

#include "compare/result.h"

// When a case is run again with more steps checked, and what that second run shows.
namespace parity {

// Only a curve fails, and the tensors of that step and the one before are right. Either an earlier
// step was wrong, or round-off alone has taken the run away.
bool needs_proof(const CaseResult& result, const std::set<int>& checked);

// `checked`, and the steps whose tensors would say where the run went wrong.
std::set<int> steps_to_explain(const CaseResult& result, std::set<int> checked);

struct Disk {
  std::uintmax_t per_checked_step = 0;
  std::uintmax_t free = 0;
};

// If the proof would take over half of the free disk, makes the failure a doubt and returns true.
bool doubt_without_room(Index checked_steps, const Disk& disk, CaseResult& result);

// What `first` showed is gone in `second`, and not because more of the same run was looked at.
std::optional<Finding> fault_that_went_away(const CaseResult& first, const CaseResult& second);

}  // namespace parity
