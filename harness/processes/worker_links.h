#pragma once

#include <mutex>
#include <thread>

#include "harness/processes/messages.h"

namespace parity {

// The supervisor's links to its workers, by rank.
class WorkerLinks {
 public:
  struct Member {
    message::Link link;
    int pid = 0;
    std::string host;
  };

  WorkerLinks(const std::string& listen_address, double timeout);

  message::Invitation invitation(const std::string& host) const;

  // Waits for all of them to call, and tells each its place. `check` may throw to end the wait.
  // Throws std::runtime_error, naming the ranks that are absent, after the timeout.
  void gather(int processes, bool under_mpi, const std::function<void()>& check = [] {});

  std::map<int, Member>& members() { return members_; }
  double timeout() const { return timeout_; }

  // "rank 3 (process 4711 on node7)"
  std::string describe(int rank) const;

  void tell(int rank, const message::Any& message) const;
  void tell_all(const message::Any& message) const;
  void wait_for_news() const;

  // Turns away those that have not been admitted.
  void stop_listening() { listener_.reset(); }

 private:
  void admit(std::vector<message::Link>& callers, int processes);
  Place place_of(int rank) const;

  std::optional<Socket> listener_;  // until all have called
  std::string token_;
  double timeout_;
  std::map<int, Member> members_;
  mutable std::mutex sending_;
  std::jthread heartbeat_;  // shows the workers that this process runs, also between cases
};

// 128 random bits, in hexadecimal.
std::string random_name();

}  // namespace parity
