#pragma once

#include "core/files.h"
#include "scenarios/schedule.h"

namespace parity {

// A user's own schedule, in PyTorch's CSV notation.
struct ScheduleFile {
  // Where an action stands, counted from 1 as in a spreadsheet.
  struct Cell {
    int row = 0;
    int column = 0;
  };

  Path path;
  Schedule schedule;
  std::vector<std::vector<Cell>> cells;  // as schedule.actions
  int microbatches = 0;

  [[noreturn]] void reject(Cell cell, const std::string& cause, const std::string& remedy) const;
};

// Throws InputError, with the row and cell, unless the schedule is whole and can run to its end.
ScheduleFile read_schedule_file(const Path& path);

}  // namespace parity
