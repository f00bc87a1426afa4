#pragma once

#include "compare/assembly.h"

namespace parity {

// Says how c differs from r, which is that of `other`: by how much, on which ranks, and in what
// pattern. `m` is the relative error of the whole tensor, and its limit.
Explanation explain_difference(const Assembled& c, const Array& r, const Measurement& m,
                               std::string_view other);

}  // namespace parity
