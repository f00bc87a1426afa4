#pragma once

namespace parity {

// The cores that this process may run on.
int usable_cores();

// The bytes that this process can still take, within the machine's, its container's and its own
// limits.
double usable_memory();

}  // namespace parity
