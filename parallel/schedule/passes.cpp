#include "parallel/schedule/passes.h"

#include <algorithm>
#include <span>
#include <stdexcept>

namespace parity {
namespace {

using Actions = std::vector<Action>;

std::vector<int> next_stages(std::span<const Action> rest) {
  constexpr std::size_t kGatheredStages = 3;
  std::vector<int> stages;
  for (const Action& action : rest) {
    if (!computes(action.verb) || std::ranges::count(stages, action.stage) > 0) continue;
    stages.push_back(action.stage);
    if (stages.size() == kGatheredStages) break;
  }
  return stages;
}

Actions with_sharding(std::span<const Action> actions) {
  Actions sharded;
  std::vector<int> gathered;
  const auto add = [&](Verb verb, const std::vector<int>& stages, const std::vector<int>& except) {
    for (const int stage : stages) {
      if (std::ranges::count(except, stage) == 0) sharded.push_back({stage, verb});
    }
  };
  for (; !actions.empty(); actions = actions.subspan(1)) {
    const std::vector<int> wanted = next_stages(actions);
    add(Verb::reshard, gathered, wanted);
    add(Verb::unshard, wanted, gathered);
    gathered = wanted;
    sharded.push_back(actions.front());
  }
  add(Verb::reshard, gathered, {});
  return sharded;
}

}  // namespace

Schedule forward_only(Schedule schedule) {
  for (Actions& actions : schedule.actions) {
    std::erase_if(actions, [](const Action& action) { return action.verb != Verb::forward; });
  }
  schedule.paired.clear();
  return schedule;
}

Schedule add_sharding(Schedule schedule) {
  if (schedule.stages() == 1 || schedule.has(Verb::unshard)) return schedule;
  for (Actions& actions : schedule.actions) actions = with_sharding(actions);
  schedule.paired.clear();
  return schedule;
}

Schedule add_reductions(Schedule schedule) {
  if (!schedule.has(Verb::unshard) || schedule.has(Verb::reduce_gradients)) return schedule;
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    Actions& actions = schedule.actions[schedule.rank_of_stage[stage]];
    const auto last = std::find_if(actions.rbegin(), actions.rend(), [&](const Action& action) {
      return action.stage == stage && gives_weight_gradient(action.verb);
    });
    actions.insert(last.base(), {stage, Verb::reduce_gradients});
  }
  return schedule;
}

// Plays the schedule: in turn, each rank that has its input takes one action and hands its result
// over.
Schedule add_transfers(const Schedule& schedule) {
  if (schedule.has(Verb::send_forward)) return schedule;
  const int ranks = static_cast<int>(schedule.actions.size());
  Schedule result{std::vector<Actions>(ranks), schedule.rank_of_stage};
  std::vector<std::span<const Action>> rest(schedule.actions.begin(), schedule.actions.end());
  std::set<Action> received;

  const auto advance = [&](int rank) {
    if (rest[rank].empty()) return false;
    const Action& action = rest[rank].front();
    const auto needed = schedule.receive_before(action);
    if (needed && !received.contains(*needed)) return false;
    result.actions[rank].push_back(action);
    rest[rank] = rest[rank].subspan(1);

    const auto send = schedule.send_after(action);
    if (!send) return true;
    const Action receive = counterpart(*send);
    received.insert(receive);
    if (schedule.crosses_ranks(*send)) {
      result.actions[rank].push_back(*send);
      result.actions[schedule.rank_of_stage[receive.stage]].push_back(receive);
    }
    return true;
  };
  while (!std::ranges::all_of(rest, &std::span<const Action>::empty)) {
    bool moved = false;
    for (int rank = 0; rank < ranks; ++rank) moved = advance(rank) || moved;
    if (!moved) throw std::logic_error("the schedule waits for itself");
  }
  return result;
}

Schedule without_backward_before(int first_trained, Schedule schedule) {
  const auto is_needless = [&](const Action& action) {
    const Verb verb = action.verb;
    if (verb == Verb::send_backward) return action.stage <= first_trained;
    return action.stage < first_trained &&
           (verb == Verb::receive_backward || (computes(verb) && verb != Verb::forward));
  };
  for (Actions& actions : schedule.actions) std::erase_if(actions, is_needless);
  return schedule;
}

}  // namespace parity
