#pragma once

#include "harness/processes/own_processes.h"

// Ranks as processes with no supervisor and no side channel, for benchmarks and the transports' own
// tests. A program starts copies of itself, which know that they are from started_rank().
namespace parity {

// Returns when all have ended, or one has failed, and then says how. They meet in `fresh_folder`.
std::optional<std::string> run_unsupervised(Command command, const Layout& layout,
                                            const Path& fresh_folder);

// In such a copy.
void run_as_started_rank(const Layout& layout, const RankBody& body);

}  // namespace parity
