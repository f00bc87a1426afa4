#pragma once

#include "compare/result.h"

namespace parity {

// curves.svg: the losses over the reference's, and their difference. Empty without curves.
std::string to_svg(const RunResult& result);

}  // namespace parity
