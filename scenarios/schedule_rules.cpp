#include "scenarios/schedule_rules.h"

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/core.h>

namespace parity {
namespace {

class Rules {
 public:
  explicit Rules(const ScheduleFile& file) : file_(file), schedule_(file.schedule) {
    for_each_action([&](const Action& action, Place place) { enter(action, place); });
  }

  void check() const {
    for_each_action([&](const Action& action, Place place) { check_order(action, place); });
    for (int stage = 0; stage < schedule_.stages(); ++stage) {
      check_microbatches(stage);
      if (verbs_.contains(Verb::unshard) || verbs_.contains(Verb::reshard)) check_sharding(stage);
    }
    play();
  }

 private:
  struct Place {
    int rank = 0;
    int index = 0;
  };

  template <class Visit>
  void for_each_action(Visit visit) const {
    for (int rank = 0; rank < std::ssize(schedule_.actions); ++rank) {
      for (int i = 0; i < std::ssize(schedule_.actions[rank]); ++i) {
        visit(schedule_.actions[rank][i], Place{rank, i});
      }
    }
  }

  const Action& at(Place place) const { return schedule_.actions[place.rank][place.index]; }

  std::string describe(Place place) const {
    const auto [row, column] = file_.cells[place.rank][place.index];
    return fmt::format("{} in row {}, cell {}", to_string(at(place)), row, column);
  }

  [[noreturn]] void reject(Place place, const std::string& fault, const std::string& remedy) const {
    file_.reject(file_.cells[place.rank][place.index], to_string(at(place)) + " " + fault, remedy);
  }

  // B stands for I, and for W too.
  std::optional<Place> find(Action action) const {
    if (gives_input_gradient(action.verb) || gives_weight_gradient(action.verb)) {
      const auto whole = places_.find({action.stage, Verb::backward, action.microbatch});
      if (whole != places_.end()) return whole->second;
      if (action.verb == Verb::backward) action.verb = Verb::input_gradient;
    }
    const auto found = places_.find(action);
    return found == places_.end() ? std::nullopt : std::optional(found->second);
  }

  void enter(const Action& action, Place place) {
    if (const int owner = schedule_.rank_of_stage[action.stage]; owner != place.rank) {
      reject(place,
             fmt::format("is of stage {}, which row {} holds", action.stage,
                         file_.cells[owner].front().row),
             "keep all the actions of a stage in one row");
    }
    if (transfers(action.verb) && !schedule_.crosses_ranks(action)) {
      reject(place, "has no stage on another rank at its other end", "remove it");
    }
    verbs_.insert(action.verb);
    if (action.verb == Verb::unshard || action.verb == Verb::reshard) return;
    if (const auto earlier = find(action)) {
      reject(
          place, "repeats " + describe(*earlier),
          at(*earlier) == action ? "remove one of them" : "remove one of them; B is both I and W");
    }
    places_[action] = place;
  }

  // Of an action in the same row.
  void require_before(const Action& needed, Place place) const {
    const auto found = find(needed);
    if (!found)
      reject(place, fmt::format("needs {}, which is missing", to_string(needed)), "add it");
    if (found->index > place.index) {
      reject(place, fmt::format("comes before {}, which it needs", describe(*found)),
             "put them in the other order");
    }
  }

  void require_after(const Action& needed, Place place) const {
    if (find(needed)) return;
    reject(place, fmt::format("is never followed by {}", to_string(needed)), "add it");
  }

  void check_order(const Action& action, Place place) const {
    const auto of = [&](Verb verb) { return Action{action.stage, verb, action.microbatch}; };
    const Verb verb = action.verb;
    if (gives_input_gradient(verb) || verb == Verb::send_forward) {
      require_before(of(Verb::forward), place);
    }
    if (verb == Verb::weight_gradient) require_before(of(Verb::input_gradient), place);
    if (verb == Verb::send_backward) require_before(of(Verb::backward), place);
    if (verb == Verb::forward && !find(of(Verb::weight_gradient))) {
      require_after(of(Verb::backward), place);
    }
    if (verb == Verb::input_gradient) require_after(of(Verb::weight_gradient), place);
    if (gives_weight_gradient(verb) && verbs_.contains(Verb::reduce_gradients)) {
      const Action reduce{action.stage, Verb::reduce_gradients};
      require_after(reduce, place);
      require_before(action, places_.at(reduce));
    }
    if (std::ranges::none_of(verbs_, transfers)) return;
    const auto receive = schedule_.receive_before(action);
    const auto send = schedule_.send_after(action);
    if (receive && schedule_.crosses_ranks(*receive)) require_before(*receive, place);
    if (send && schedule_.crosses_ranks(*send)) require_after(*send, place);
  }

  void check_microbatches(int stage) const {
    for (int m = 0; m < std::max(1, file_.microbatches); ++m) {
      if (find({stage, Verb::forward, m})) continue;
      const int rank = schedule_.rank_of_stage[stage];
      const auto last = std::ranges::find(schedule_.actions[rank].rbegin(),
                                          schedule_.actions[rank].rend(), stage, &Action::stage);
      reject({rank, static_cast<int>(schedule_.actions[rank].rend() - last) - 1},
             fmt::format("ends its stage, which never runs microbatch {}", m),
             fmt::format("every stage runs all the microbatches from 0 to the file's highest, {}",
                         std::max(0, file_.microbatches - 1)));
    }
  }

  void check_sharding(int stage) const {
    std::optional<Place> gathered;
    for_each_action([&](const Action& action, Place place) {
      if (action.stage != stage) return;
      if (action.verb == Verb::unshard) {
        if (gathered) reject(place, "repeats " + describe(*gathered), "remove one of them");
        gathered = place;
      } else if (!gathered && (computes(action.verb) || action.verb == Verb::reshard)) {
        reject(place, "needs the stage's weights, which are not gathered",
               fmt::format("put {}UNSHARD before it", stage));
      } else if (action.verb == Verb::reshard) {
        gathered.reset();
      }
    });
    if (!gathered) return;
    reject(*gathered, fmt::format("is never followed by {}RESHARD", stage),
           "add it, or the next step would use this step's weights");
  }

  // The action on the neighbouring stage whose result a computing action takes.
  std::optional<Place> source_of(const Action& action) const {
    const auto receive = schedule_.receive_before(action);
    if (!receive) return std::nullopt;
    const Verb verb = action.verb == Verb::forward ? Verb::forward : Verb::backward;
    return find({counterpart(*receive).stage, verb, action.microbatch});
  }

  // A rank's transfers happen in the order of its row, and a send waits for its receive.
  void play() const {
    std::vector<int> next(schedule_.actions.size());
    const auto awaited = [&](Place place) {
      return transfers(at(place).verb) ? find(counterpart(at(place))) : source_of(at(place));
    };
    const auto is_finished = [&](int rank) { return next[rank] == std::ssize(file_.cells[rank]); };
    const auto advance = [&](int rank) {
      if (is_finished(rank)) return false;
      const Place place{rank, next[rank]};
      if (const auto other = awaited(place); other && transfers(at(place).verb)) {
        if (next[other->rank] != other->index) return false;
        ++next[other->rank];
      } else if (other && next[other->rank] <= other->index) {
        return false;
      }
      ++next[rank];
      return true;
    };
    for (bool moved = true; std::exchange(moved, false);) {
      for (int rank = 0; rank < std::ssize(next); ++rank) {
        while (advance(rank)) moved = true;
      }
    }

    int rank = 0;
    while (rank < std::ssize(next) && is_finished(rank)) ++rank;
    if (rank == std::ssize(next)) return;
    // Follow the waits until they come round, so that a bystander is not blamed.
    for (std::set<int> seen; seen.insert(rank).second;) {
      rank = awaited({rank, next[rank]}).value().rank;
    }
    const Place other = awaited({rank, next[rank]}).value();
    const std::string there =
        other.rank == rank ? "which comes later"
                           : "but that row is stuck at " + describe({other.rank, next[other.rank]});
    reject({rank, next[rank]}, fmt::format("waits for {}, {}", describe(other), there),
           "reorder them: a row runs from left to right, and a send waits for its receive");
  }

  const ScheduleFile& file_;
  const Schedule& schedule_;
  std::map<Action, Place> places_;  // of all but UNSHARD and RESHARD, which may recur
  std::set<Verb> verbs_;
};

}  // namespace

void check_schedule(const ScheduleFile& file) { Rules(file).check(); }

}  // namespace parity
