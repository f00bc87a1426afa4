#pragma once

#include "core/files.h"

namespace parity {

// Writes a commented scenario to begin with. Throws InputError rather than replace anything.
void write_first_scenario(const Path& file);

}  // namespace parity
