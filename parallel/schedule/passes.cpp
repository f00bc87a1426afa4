#include "parallel/schedule/passes.h"

#include <map>
#include <optional>
#include <set>
#include <stdexcept>

namespace parity {
namespace {

bool gives_input_gradient(Verb verb) {
  return verb == Verb::backward || verb == Verb::input_gradient;
}

bool gives_weight_gradient(Verb verb) {
  return verb == Verb::backward || verb == Verb::weight_gradient;
}

// The receive that an action's result needs on the neighbouring stage, if there is one.
std::optional<Action> receive_of_result(const Action& action, int stages) {
  if (action.verb == Verb::forward && action.stage + 1 < stages) {
    return Action{action.stage + 1, Verb::receive_forward, action.microbatch};
  }
  if (gives_input_gradient(action.verb) && action.stage > 0) {
    return Action{action.stage - 1, Verb::receive_backward, action.microbatch};
  }
  return std::nullopt;
}

bool has_its_input(const Action& action, int stages, const std::set<Action>& received) {
  if (action.verb == Verb::forward && action.stage > 0) {
    return received.contains({action.stage, Verb::receive_forward, action.microbatch});
  }
  if (gives_input_gradient(action.verb) && action.stage + 1 < stages) {
    return received.contains({action.stage, Verb::receive_backward, action.microbatch});
  }
  return true;
}

}  // namespace

Schedule forward_only(Schedule schedule) {
  for (std::vector<Action>& actions : schedule.actions) {
    std::erase_if(actions, [](const Action& action) { return action.verb != Verb::forward; });
  }
  return schedule;
}

Schedule add_sharding(Schedule schedule) {
  if (schedule.stages() == 1) return schedule;
  for (std::vector<Action>& actions : schedule.actions) {
    std::map<int, const Action*> last_of_stage;
    for (const Action& action : actions) last_of_stage[action.stage] = &action;

    std::vector<Action> sharded;
    std::set<int> gathered;
    for (const Action& action : actions) {
      if (gathered.insert(action.stage).second) sharded.push_back({action.stage, Verb::unshard});
      sharded.push_back(action);
      if (&action != last_of_stage.at(action.stage)) continue;
      if (gives_weight_gradient(action.verb)) {
        sharded.push_back({action.stage, Verb::reduce_gradients});
      }
      sharded.push_back({action.stage, Verb::reshard});
    }
    actions = std::move(sharded);
  }
  return schedule;
}

// Plays the schedule in ticks. In each, every rank that has its input takes one action; then the
// tick's results are handed over, in rank order.
Schedule add_transfers(const Schedule& schedule) {
  const int ranks = static_cast<int>(schedule.actions.size());
  Schedule result{std::vector<std::vector<Action>>(ranks), schedule.rank_of_stage};
  std::vector<std::size_t> next(ranks);
  std::set<Action> received;

  for (bool unfinished = true; unfinished;) {
    unfinished = false;
    std::vector<Action> tick;
    for (int rank = 0; rank < ranks; ++rank) {
      if (next[rank] == schedule.actions[rank].size()) continue;
      unfinished = true;
      const Action& action = schedule.actions[rank][next[rank]];
      if (!has_its_input(action, schedule.stages(), received)) continue;
      result.actions[rank].push_back(tick.emplace_back(action));
      ++next[rank];
    }
    if (unfinished && tick.empty()) throw std::logic_error("the schedule waits for itself");

    for (const Action& action : tick) {
      const auto receive = receive_of_result(action, schedule.stages());
      if (!receive) continue;
      received.insert(*receive);
      const int from = schedule.rank_of_stage[action.stage];
      const int to = schedule.rank_of_stage[receive->stage];
      if (from == to) continue;
      const Verb send = action.verb == Verb::forward ? Verb::send_forward : Verb::send_backward;
      result.actions[from].push_back({action.stage, send, action.microbatch});
      result.actions[to].push_back(*receive);
    }
  }
  return result;
}

}  // namespace parity
