#include "parallel/schedule/action.h"

#include <array>

#include <fmt/core.h>

namespace parity {

std::string to_string(const Action& action) {
  constexpr std::array kVerbs{"F",      "B",      "I",       "W",       "SEND_F",     "RECV_F",
                              "SEND_B", "RECV_B", "UNSHARD", "RESHARD", "REDUCE_GRAD"};
  const std::string text =
      fmt::format("{}{}", action.stage, kVerbs.at(static_cast<int>(action.verb)));
  return action.microbatch < 0 ? text : text + std::to_string(action.microbatch);
}

std::string to_csv(const Schedule& schedule) {
  std::string csv;
  for (const std::vector<Action>& row : schedule.actions) {
    for (const Action& action : row) {
      csv.append(&action == row.data() ? "" : ",").append(to_string(action));
    }
    csv += '\n';
  }
  return csv;
}

}  // namespace parity
