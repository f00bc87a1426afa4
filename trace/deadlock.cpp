#include "trace/deadlock.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/text.h"
#include "trace/matcher.h"
#include "trace/reader.h"

namespace parity {
namespace {

using WaitsFor = std::map<int, std::map<int, const Call*>>;  // by rank, and by whom it awaits

// A rank that waits for nobody is on no cycle, and then nor is one that waits only for such ranks.
void drop_dead_ends(WaitsFor& waits) {
  const auto is_dead_end = [&](const auto& wait) { return !waits.contains(wait.first); };
  do {
    for (auto& [rank, awaited] : waits) std::erase_if(awaited, is_dead_end);
  } while (std::erase_if(waits, [](const auto& entry) { return entry.second.empty(); }) > 0);
}

class Replay {
 public:
  explicit Replay(const Trace& trace) {
    CallMatcher matcher;
    trace.for_each_call([&](const Call& call) {
      Meeting& meeting = meetings_[matcher.add(call).meeting];
      meeting.parties = party_count(call);
      ranks_[call.rank].calls.push_back(&meeting);
    });
    for (const Wait& wait : trace.waits()) {
      // A kill can leave a wait on disk without its calls.
      Rank& rank = ranks_[wait.rank];
      if (wait.issued <= std::ssize(rank.calls)) rank.waits.push_back(wait);
    }
    for (bool moved = true; std::exchange(moved, false);) {
      for (auto& [index, rank] : ranks_) moved = advance(index, rank) || moved;
    }
  }

  // The ranks that have reached the meeting of a rank's n-th call, if it is stuck there.
  const std::vector<int>* present_at(int index, Index n) const {
    const Rank& rank = ranks_.at(index);
    const bool stuck =
        !rank.waits.empty() && rank.waits.front().calls.contains(n) && !rank.calls[n]->is_over();
    return stuck ? &rank.calls[n]->present : nullptr;
  }

 private:
  struct Meeting {
    int parties = 0;
    std::vector<int> present;

    bool is_over() const { return std::ssize(present) >= parties; }
  };

  struct Rank {
    std::vector<Meeting*> calls;
    std::deque<Wait> waits;  // that are not over
    Index reached = 0;
  };

  // Says whether it has reached another call.
  static bool advance(int index, Rank& rank) {
    const Index before = rank.reached;
    for (;; rank.waits.pop_front()) {
      const Index until = rank.waits.empty() ? std::ssize(rank.calls) : rank.waits.front().issued;
      while (rank.reached < until) rank.calls[rank.reached++]->present.push_back(index);
      if (rank.waits.empty()) break;
      const Range awaited = rank.waits.front().calls;
      const auto calls = std::span(rank.calls).subspan(awaited.begin, awaited.size);
      if (!std::ranges::all_of(calls, &Meeting::is_over)) break;
    }
    return rank.reached > before;
  }

  std::map<CallMatcher::MeetingId, Meeting> meetings_;
  std::map<int, Rank> ranks_;
};

}  // namespace

std::vector<Call> cycle_among(const std::vector<StuckCall>& stuck) {
  WaitsFor waits;
  for (const auto& [call, awaited] : stuck) {
    for (const int other : awaited) waits[call.rank].try_emplace(other, &call);
  }
  drop_dead_ends(waits);
  if (waits.empty()) return {};

  // Follows the waits, and comes round as soon as it can.
  std::vector<Call> path;
  std::set<int> seen;
  int rank = waits.begin()->first;
  while (seen.insert(rank).second) {
    const auto& awaited = waits.at(rank);
    auto next = std::ranges::find_if(awaited, [&](auto wait) { return seen.contains(wait.first); });
    if (next == awaited.end()) next = awaited.begin();
    path.push_back(*next->second);
    rank = next->first;
  }
  return {std::ranges::find(path, rank, &Call::rank), path.end()};
}

std::string describe_cycle(const std::vector<Call>& cycle) {
  constexpr Index kMostShown = 8;
  const Index shown = std::min(kMostShown, std::ssize(cycle));
  std::vector<std::string> awaited;
  std::vector<std::string> calls;
  for (Index i = 0; i < shown; ++i) {
    awaited.push_back(fmt::format("waits for rank {}", cycle[(i + 1) % cycle.size()].rank));
    calls.push_back(describe(cycle[i]));
  }
  const std::string rest =
      shown == std::ssize(cycle) ? "" : fmt::format(", and so on round {} ranks", cycle.size());
  return fmt::format("rank {} {}{}: {}", cycle.front().rank, fmt::join(awaited, ", which "), rest,
                     fmt::join(calls, "; "));
}

std::vector<StuckCall> stuck_calls_in(const Trace& trace) {
  const Replay replay(trace);
  std::vector<StuckCall> stuck;
  std::map<int, Index> made;
  trace.for_each_call([&](const Call& call) {
    if (const auto* present = replay.present_at(call.rank, made[call.rank]++)) {
      stuck.push_back({call, CallMatcher::OpenMeeting{call, *present}.absent()});
    }
  });
  return stuck;
}

}  // namespace parity
