#pragma once

#include "scenarios/schedule_file.h"

namespace parity {

// Throws InputError for an action that is omitted, repeated or out of order, within a row or
// between rows. Transfers, UNSHARD with RESHARD, and REDUCE_GRAD may each be left out altogether.
void check_schedule(const ScheduleFile& file);

}  // namespace parity
