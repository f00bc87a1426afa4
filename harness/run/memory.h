#pragma once

#include "harness/expected/oracle.h"
#include "scenarios/scenario.h"

namespace parity {

// Estimates what the scenario needs, and runs as many of `jobs` at once as fit in `available`
// bytes. Where not even one does, it throws InputError before anything has been allocated.
// Without `jobs` there is one for each thread, or a single one of a large model.
MemoryBudget budget_memory(const Scenario& scenario, std::optional<int> jobs, int threads,
                           double available, bool starts_processes);

// Whether a case's trace may hold the values of all steps, given its share of the free disk.
bool has_room_for_every_step(const Scenario& scenario, const Layout& layout, double free_bytes);

// The same for a plan, which also has to count its bytes in 64 bits.
void require_room_for_plan(const Scenario& scenario, double available);

// The same for writing its seed folder.
void require_memory_for_seed(const Scenario& scenario, double available);

}  // namespace parity
