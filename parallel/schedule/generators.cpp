#include "parallel/schedule/generators.h"

#include <algorithm>
#include <stdexcept>

#include "parallel/schedule/v_shaped.h"

namespace parity {
namespace {

using Actions = std::vector<Action>;

// One rank's forward passes in order: `round` microbatches through each of its stages in turn.
Actions forwards(const Layout& layout, int rank, int round) {
  Actions actions;
  for (int first = 0; first < layout.microbatches; first += round) {
    for (int stage = rank; stage < layout.stages(); stage += layout.pp) {
      for (int m = first; m < first + round; ++m) actions.push_back({stage, Verb::forward, m});
    }
  }
  return actions;
}

// The same rounds, through the rank's stages in the opposite order.
Actions backwards(const Layout& layout, int rank, int round) {
  Actions actions = forwards(layout, rank, round);
  const int last_stage = rank + layout.stages() - layout.pp;
  for (Action& action : actions) {
    action = {rank + last_stage - action.stage, Verb::backward, action.microbatch};
  }
  return actions;
}

// `warm_up` forward passes, then one forward and one backward in turn, then what is left.
Actions alternate(const Layout& layout, int rank, int round, int warm_up) {
  const Actions ahead = forwards(layout, rank, round);
  Actions actions;
  int done = 0;
  for (const Action& backward : backwards(layout, rank, round)) {
    for (++warm_up; done < std::min<int>(warm_up, std::ssize(ahead)); ++done) {
      actions.push_back(ahead[done]);
    }
    actions.push_back(backward);
  }
  return actions;
}

// Splits each backward pass, and puts its weight gradient off until `delay` more have been done.
Actions split_backwards(const Actions& whole, int delay) {
  Actions actions;
  Actions owed;
  int paid = 0;
  for (const Action& action : whole) {
    if (action.verb == Verb::forward) {
      actions.push_back(action);
      continue;
    }
    actions.push_back({action.stage, Verb::input_gradient, action.microbatch});
    owed.push_back({action.stage, Verb::weight_gradient, action.microbatch});
    if (std::ssize(owed) > delay) actions.push_back(owed[paid++]);
  }
  actions.insert(actions.end(), owed.begin() + paid, owed.end());
  return actions;
}

Actions looped_bfs(const Layout& layout, int rank) {
  const Actions ahead = forwards(layout, rank, layout.microbatches);
  Actions actions = ahead;
  for (auto action = ahead.rbegin(); action != ahead.rend(); ++action) {
    actions.push_back({action->stage, Verb::backward, action->microbatch});
  }
  return actions;
}

Actions actions_of(const Layout& layout, int rank) {
  const int microbatches = layout.microbatches;
  const int later_ranks = layout.pp - 1 - rank;
  const int round = microbatches / std::max(1, microbatches / layout.pp);
  const int to_last_stage = (layout.stages_per_rank - 1) * round;
  switch (layout.schedule) {
    case ScheduleKind::gpipe:
      return alternate(layout, rank, microbatches, microbatches);
    case ScheduleKind::one_f_one_b:
      return alternate(layout, rank, microbatches, later_ranks);
    case ScheduleKind::interleaved:
      return alternate(layout, rank, round, to_last_stage + 2 * later_ranks);
    case ScheduleKind::interleaved_zero_bubble:
      return split_backwards(alternate(layout, rank, round, to_last_stage + later_ranks), rank);
    case ScheduleKind::looped_bfs:
      return looped_bfs(layout, rank);
    default:
      throw std::logic_error("not a looped schedule");
  }
}

}  // namespace

Schedule generate_schedule(const Layout& layout) {
  if (layout.schedule == ScheduleKind::from_file) return layout.schedule_file->schedule;
  if (layout.schedule == ScheduleKind::zero_bubble_v) {
    return zero_bubble_v(layout.pp, layout.microbatches);
  }
  if (layout.schedule == ScheduleKind::dual_pipe_v)
    return dual_pipe_v(layout.pp, layout.microbatches);
  Schedule schedule;
  for (int rank = 0; rank < layout.pp; ++rank) schedule.actions.push_back(actions_of(layout, rank));
  for (int stage = 0; stage < layout.stages(); ++stage) {
    schedule.rank_of_stage.push_back(stage % layout.pp);
  }
  return schedule;
}

}  // namespace parity
