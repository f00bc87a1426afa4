#include "parallel/schedule/v_shaped.h"

#include <algorithm>
#include <deque>
#include <map>

namespace parity {
namespace {

// One rank's row. Each stage takes its microbatches in order, so an action needs no number.
class Row {
 public:
  Row(Schedule& schedule, int ranks)
      : rank(static_cast<int>(schedule.actions.size())),
        later_ranks(ranks - 1 - rank),
        down(rank),
        up(2 * ranks - 1 - rank),
        schedule_(schedule),
        actions_(schedule.actions.emplace_back()) {}

  int forwards(int stage) { return forwards_[stage]; }
  void forward(int stage) { actions_.push_back({stage, Verb::forward, forwards_[stage]++}); }
  void backward(int stage) { actions_.push_back({stage, Verb::backward, backwards_[stage]++}); }

  void pair(int forward_stage, int backward_stage) {
    forward(forward_stage);
    schedule_.paired.insert(actions_.back());
    backward(backward_stage);
  }

  void input_gradient(int stage) {
    actions_.push_back({stage, Verb::input_gradient, backwards_[stage]++});
    owed_.push_back({stage, Verb::weight_gradient, actions_.back().microbatch});
  }

  // The one owed for longest, by that stage or by either. False if none is.
  bool weight_gradient(std::optional<int> stage = {}) {
    const auto owed = stage ? std::ranges::find(owed_, *stage, &Action::stage) : owed_.begin();
    if (owed == owed_.end()) return false;
    actions_.push_back(*owed);
    owed_.erase(owed);
    return true;
  }

  void split_backward(int stage) {
    input_gradient(stage);
    weight_gradient(stage);
  }

  const int rank, later_ranks;
  const int down, up;  // its two stages

 private:
  Schedule& schedule_;
  std::vector<Action>& actions_;
  std::map<int, int> forwards_, backwards_;
  std::deque<Action> owed_;
};

void fill_zero_bubble(Row row, int microbatches) {
  const int down = row.down;
  const int up = row.up;
  for (int i = 0; i <= 2 * row.later_ranks; ++i) row.forward(down);
  for (int i = 0; i < row.rank; ++i) {
    row.forward(up);
    row.forward(down);
  }
  for (int i = 0; i <= row.later_ranks; ++i) {
    row.forward(up);
    row.split_backward(up);
  }

  while (row.forwards(up) < microbatches) {
    if (row.forwards(down) < microbatches) row.forward(down);
    row.split_backward(down);
    row.forward(up);
    row.split_backward(up);
  }

  // Earlier ranks wait for the input gradients, so the weight gradients come last.
  for (int i = 0; i < row.rank; ++i) {
    row.input_gradient(down);
    row.input_gradient(up);
  }
  for (int i = 0; i <= row.later_ranks; ++i) row.split_backward(down);
  for (const int stage : {up, down}) {
    while (row.weight_gradient(stage)) {
    }
  }
}

void fill_dual_pipe(Row row, int microbatches) {
  const int down = row.down;
  const int up = row.up;
  for (int i = 0; i < 2 * row.later_ranks; ++i) row.forward(down);
  for (int i = 0; i <= row.rank; ++i) {
    row.forward(down);
    row.forward(up);
  }
  for (int i = 0; i < row.later_ranks; ++i) {
    row.split_backward(up);
    row.forward(up);
  }

  if (row.later_ranks == 0) {  // the turn of the V starts with no pair, which shortens the bubble
    row.forward(down);
    row.backward(up);
    row.pair(up, down);
  }
  while (row.forwards(down) < microbatches) {
    row.pair(down, up);
    row.pair(up, down);
  }
  for (int i = 0; i < row.later_ranks; ++i) {
    row.backward(up);
    row.pair(up, down);
  }

  // Halfway through these, backward passes start to be split.
  for (int i = 0; i < 2 * (row.rank + 1); ++i) {
    const int stage = i % 2 == 0 ? up : down;
    i <= row.rank ? row.backward(stage) : row.input_gradient(stage);
  }
  for (int i = 0; i < row.later_ranks; ++i) {
    row.weight_gradient();
    row.input_gradient(down);
  }
  while (row.weight_gradient()) {
  }
}

Schedule v_shaped(int ranks, int microbatches, void (*fill)(Row, int)) {
  Schedule schedule;
  for (int rank = 0; rank < ranks; ++rank) fill(Row(schedule, ranks), microbatches);
  for (int stage = 0; stage < 2 * ranks; ++stage) {
    schedule.rank_of_stage.push_back(std::min(stage, 2 * ranks - 1 - stage));
  }
  return schedule;
}

}  // namespace

// With too few microbatches to fill the pipeline, the slots of the missing ones are idle.
Schedule zero_bubble_v(int ranks, int microbatches) {
  Schedule schedule = v_shaped(ranks, std::max(microbatches, 2 * ranks - 1), fill_zero_bubble);
  for (std::vector<Action>& actions : schedule.actions) {
    std::erase_if(actions, [&](const Action& action) { return action.microbatch >= microbatches; });
  }
  return schedule;
}

Schedule dual_pipe_v(int ranks, int microbatches) {
  return v_shaped(ranks, microbatches, fill_dual_pipe);
}

}  // namespace parity
