#include "harness/processes/supervisor.h"

#include <fmt/format.h>

#include "harness/processes/stopwatch.h"
#include "parallel/comm/call_arbiter.h"

namespace parity {
namespace {

using namespace message;

// When a rank dies its peers report errors, and those may arrive before the news of its death.
constexpr double kGraceSeconds = 1;

class Supervisor {
 public:
  Supervisor(WorkerLinks& links, Observations& seen)
      : links_(links),
        seen_(seen),
        ranks_(links.members().size()),
        arbiter_(static_cast<int>(ranks_.size())) {}

  void run(const Assignment& assignment) {
    links_.tell_all(assignment);
    bool halted = false;
    while (error_ || !std::ranges::all_of(ranks_, &Rank::reported)) {
      listen();
      require_health();
      if (!halted && is_stuck()) {
        halted = true;
        links_.tell_all(Order::halt);
      }
    }
    links_.tell_all(Order::disconnect);
    if (const auto& mismatch = arbiter_.mismatch()) throw ProtocolViolation(*mismatch);
    if (halted) throw Deadlock(arbiter_.stuck_calls());
  }

 private:
  struct Rank {
    Status status;
    Index clearances = 0;
    double last_heard = 0;
    bool reported = false;

    bool is_starved() const { return !reported && status.starved_after == clearances; }
  };
  struct Error {
    std::string text;
    double time;
  };

  void listen() {
    links_.wait_for_news();
    now_ = watch_.seconds();
    for (auto& [rank, member] : links_.members()) {
      for (const Any& message : member.link.receive()) {
        ranks_[rank].last_heard = now_;
        std::visit([&, from = rank](const auto& one) { hear(from, one); }, message);
      }
    }
  }

  void hear(int rank, const Announcement& announcement) {
    for (auto& [party, places] : arbiter_.announce(rank, announcement.calls)) {
      ++ranks_[party].clearances;
      links_.tell(party, Clearance{std::move(places)});
    }
  }

  void hear(int rank, const Status& status) {
    if (status.progress != ranks_[rank].status.progress) last_progress_ = now_;
    for (Index step = ranks_[rank].status.steps; rank == 0 && step < status.steps; ++step)
      seen_.after_each_step();
    ranks_[rank].status = status;
  }

  void hear(int rank, const Report& report) {
    ranks_[rank].reported = true;
    last_progress_ = now_;
    seen_.add_struck(report.struck);
    seen_.notes.insert(report.notes.begin(), report.notes.end());
    if (report.error.empty() || error_) return;
    error_ = {fmt::format("{} failed: {}", links_.describe(rank), report.error), now_};
  }

  static void hear(int /*rank*/, const auto& /*not_from_a_worker*/) {}

  // Exact: each rank has finished, or has used every clearance that it was sent and needs another.
  bool is_stuck() const {
    return !error_ && std::ranges::any_of(ranks_, &Rank::is_starved) &&
           std::ranges::all_of(ranks_, [](const Rank& r) { return r.reported || r.is_starved(); });
  }

  void require_health() const {
    for (const auto& [rank, member] : links_.members()) {
      if (!member.link.is_open()) throw Breakdown(links_.describe(rank) + " died", rank);
    }
    if (error_ && now_ - error_->time > kGraceSeconds) throw Breakdown(error_->text);

    const double timeout = links_.timeout();
    const auto is_silent = [&](double seconds) {
      return [=, this](const Rank& r) { return now_ - r.last_heard > seconds; };
    };
    if (now_ - last_progress_ <= timeout && std::ranges::none_of(ranks_, is_silent(timeout)))
      return;
    blame("gave no sign of life", is_silent(timeout / 2));
    blame("made no progress", [](const Rank& r) { return !r.reported && !r.status.waiting; });
    blame("waited in the transport", [](const Rank& r) { return !r.reported && !r.is_starved(); });
  }

  void blame(std::string_view what, const std::function<bool(const Rank&)>& is_to_blame) const {
    constexpr std::size_t kMostNamed = 8;
    std::vector<std::string> named;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (is_to_blame(ranks_[rank])) named.push_back(links_.describe(rank));
    }
    if (named.empty()) return;
    if (named.size() > kMostNamed) {
      named[kMostNamed] = fmt::format("and {} more", named.size() - kMostNamed);
      named.resize(kMostNamed + 1);
    }
    throw Breakdown(
        fmt::format("{} stalled: {} for {:g} s; raise --timeout if the run is only slow",
                    fmt::join(named, ", "), what, links_.timeout()));
  }

  WorkerLinks& links_;
  Observations& seen_;
  std::vector<Rank> ranks_;
  CallArbiter arbiter_;
  Stopwatch watch_;
  double now_ = 0;
  double last_progress_ = 0;
  std::optional<Error> error_;  // the first
};

}  // namespace

void supervise(WorkerLinks& links, const Assignment& assignment, Observations& seen) {
  Supervisor(links, seen).run(assignment);
}

}  // namespace parity
