#pragma once

#include "harness/processes/messages.h"

namespace parity {

// Calls the supervisor as `rank`, runs that rank of each case that it is given, and returns the
// status to exit with. `find` is asked for the invitation until one works, or `timeout` has passed.
int serve_as_rank(int rank, const std::function<std::optional<message::Invitation>()>& find,
                  double timeout);

}  // namespace parity
