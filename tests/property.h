#pragma once

#include <rapidcheck.h>

#include "tests/support.h"

namespace parity {

// Inside a property: a number from `least` to `most`, which shrinks towards `least`.
inline int any_of(int least, int most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

}  // namespace parity
