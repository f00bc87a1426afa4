#pragma once

#include "compare/result.h"

namespace parity {

// Why the cases of two results cannot belong to one run.
std::optional<std::string> why_not_same_run(const RunResult& a, const RunResult& b);

struct SavedResult {
  std::string folder;
  RunResult result;
};

// Fails each exact case whose digest is not that of the first in its group. Each has the bits of a
// run on one rank, but those of other machines may differ.
void require_one_digest(std::vector<CaseResult>& cases);

// One whole result, or all the shards of one run. Throws InputError for anything else.
RunResult merge(std::vector<SavedResult> saved);

}  // namespace parity
