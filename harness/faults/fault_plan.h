#pragma once

#include <deque>

#include "harness/faults/saboteur.h"
#include "parallel/trainer.h"

namespace parity {

// What one fault does to a job: it may change the job itself, and post saboteurs at each rank.
struct Planting {
  Job& job;
  std::vector<std::function<std::unique_ptr<Saboteur>(const Saboteur::Post&)>> saboteurs;
  bool struck = false;

  void at(const SiteFault& fault) {
    saboteurs.emplace_back([fault](const auto& post) { return make_site_saboteur(post, fault); });
  }

  template <class Kind, class... Arguments>
  void post(Arguments... arguments) {
    saboteurs.emplace_back(
        [=](const auto& post) { return std::make_unique<Kind>(post, arguments...); });
  }
};

// The faults of one job, and which of them have struck.
class FaultPlan {
 public:
  FaultPlan(Job& job, const std::vector<Fault>& faults, std::uint64_t interleaving);

  // Runs `body` on one rank's interfaces, with the saboteurs in front of them.
  void sabotage(Device& device, Communicator& communicator, const RankBody& body);

  std::vector<bool> struck() const;

 private:
  std::deque<Planting> plantings_;
  std::uint64_t interleaving_;
};

}  // namespace parity
