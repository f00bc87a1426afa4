#include "parallel/comm/call_arbiter.h"

namespace parity {

std::vector<CallArbiter::Clearance> CallArbiter::announce(int rank,
                                                          const std::vector<Call>& calls) {
  Announcement& announcement = streams_.at(rank).emplace_back(Announcement{{}, calls.size()});
  for (const Call& call : calls) {
    const CallMatcher::Match match = matcher_.add(call);
    announcement.calls.push_back({call, match.meeting});
    meetings_[match.meeting].agrees &= !match.mismatch;
    if (!mismatch_) mismatch_ = match.mismatch;
  }

  std::vector<Clearance> cleared;
  std::deque<int> advanced;
  if (streams_[rank].size() == 1) advanced.push_back(rank);
  for (; !advanced.empty(); advanced.pop_front()) {
    for (auto& [party, places] : arrive(advanced.front())) {
      std::deque<Announcement>& stream = streams_.at(party);
      stream.front().uncleared -= places.size();
      cleared.push_back({party, std::move(places)});
      if (stream.front().uncleared > 0) continue;
      stream.pop_front();
      if (!stream.empty()) advanced.push_back(party);
    }
  }
  return cleared;
}

// The rank's stream reaches its oldest announcement. Gives the calls that were waiting only for it.
std::map<int, std::vector<int>> CallArbiter::arrive(int rank) {
  std::map<int, std::vector<int>> complete;
  int place = 0;
  for (const auto& [call, id] : streams_[rank].front().calls) {
    Meeting& meeting = meetings_.at(id);
    meeting.arrived[rank] = place++;
    if (!meeting.agrees || std::ssize(meeting.arrived) < party_count(call)) continue;
    for (const auto& [party, its_place] : meeting.arrived) complete[party].push_back(its_place);
    meetings_.erase(id);
  }
  return complete;
}

std::vector<StuckCall> CallArbiter::stuck_calls() const {
  std::vector<StuckCall> stuck;
  for (const std::deque<Announcement>& stream : streams_) {
    if (stream.empty()) continue;
    for (const auto& [call, id] : stream.front().calls) {
      if (!meetings_.contains(id)) continue;
      CallMatcher::OpenMeeting open{call};
      for (const auto& [party, place] : meetings_.at(id).arrived) open.present.push_back(party);
      stuck.push_back({call, open.absent()});
      break;
    }
  }
  return stuck;
}

}  // namespace parity
