#include "scenarios/schedule.h"

#include <algorithm>

#include <fmt/format.h>

namespace parity {

Action counterpart(const Action& transfer) {
  const auto [stage, verb, microbatch] = transfer;
  if (verb == Verb::send_forward) return {stage + 1, Verb::receive_forward, microbatch};
  if (verb == Verb::receive_forward) return {stage - 1, Verb::send_forward, microbatch};
  if (verb == Verb::send_backward) return {stage - 1, Verb::receive_backward, microbatch};
  return {stage + 1, Verb::send_backward, microbatch};
}

bool Schedule::has(Verb verb) const {
  return std::ranges::any_of(actions, [&](const std::vector<Action>& row) {
    return std::ranges::count(row, verb, &Action::verb) > 0;
  });
}

std::optional<Action> Schedule::receive_before(const Action& action) const {
  const auto [stage, verb, m] = action;
  if (verb == Verb::forward && stage > 0) return Action{stage, Verb::receive_forward, m};
  if (!gives_input_gradient(verb) || stage + 1 == stages()) return std::nullopt;
  return Action{stage, Verb::receive_backward, m};
}

std::optional<Action> Schedule::send_after(const Action& action) const {
  const auto [stage, verb, m] = action;
  if (verb == Verb::forward && stage + 1 < stages()) return Action{stage, Verb::send_forward, m};
  if (!gives_input_gradient(verb) || stage == 0) return std::nullopt;
  return Action{stage, Verb::send_backward, m};
}

bool Schedule::crosses_ranks(const Action& transfer) const {
  const int other = counterpart(transfer).stage;
  return other >= 0 && other < stages() && rank_of_stage[other] != rank_of_stage[transfer.stage];
}

std::string to_string(const Action& action) {
  const std::string text =
      fmt::format("{}{}", action.stage, kVerbNames.at(static_cast<int>(action.verb)));
  return action.microbatch < 0 ? text : text + std::to_string(action.microbatch);
}

std::string to_csv(const Schedule& schedule) {
  std::string csv;
  for (const std::vector<Action>& row : schedule.actions) {
    std::vector<std::string> cells;
    for (std::size_t i = 0; i < row.size(); ++i) {
      std::string& cell = cells.emplace_back(to_string(row[i]));
      if (!schedule.paired.contains(row[i])) continue;
      cell = fmt::format("({};{})OVERLAP_F_B", cell, to_string(row.at(++i)));
    }
    csv += fmt::format("{}\n", fmt::join(cells, ","));
  }
  return csv;
}

}  // namespace parity
