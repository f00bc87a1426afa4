#pragma once

#include <deque>

#include "trace/deadlock.h"
#include "trace/matcher.h"

namespace parity {

// The other end of the ranks' side channels. It plays their communication streams on descriptions
// alone, and clears a meeting once every party's stream has reached it with a call that agrees.
class CallArbiter {
 public:
  // Places in the rank's oldest unfinished announcement.
  struct Clearance {
    int rank = 0;
    std::vector<int> places;
  };

  explicit CallArbiter(int world) : streams_(world) {}

  // Takes one issue() of a rank, and gives all that can now go ahead, in an order that can.
  std::vector<Clearance> announce(int rank, const std::vector<Call>& calls);

  // The first one. Its meeting is never cleared.
  const std::optional<Mismatch>& mismatch() const { return mismatch_; }

  // The first uncleared call of each rank that has one.
  std::vector<StuckCall> stuck_calls() const;

 private:
  struct Meeting {
    std::map<int, int> arrived;  // the place of each rank's call
    bool agrees = true;
  };
  struct Pending {
    Call call;
    CallMatcher::MeetingId meeting;
  };
  struct Announcement {
    std::vector<Pending> calls;
    std::size_t uncleared = 0;
  };

  std::map<int, std::vector<int>> arrive(int rank);

  CallMatcher matcher_;
  std::map<CallMatcher::MeetingId, Meeting> meetings_;  // until they are cleared
  std::vector<std::deque<Announcement>> streams_;
  std::optional<Mismatch> mismatch_;
};

}  // namespace parity
