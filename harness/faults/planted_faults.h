#pragma once

#include <deque>

#include "harness/faults/injector.h"
#include "parallel/training_loop.h"

namespace parity {

// What one fault does to a job: it may change the job itself, and post injectors at each rank.
struct Planting {
  Job& job;
  std::vector<std::function<std::unique_ptr<FaultInjector>(const FaultInjector::Post&)>> injectors;
  bool struck = false;

  void at(const SiteFault& fault) {
    injectors.emplace_back([fault](const auto& post) { return make_site_injector(post, fault); });
  }

  template <class Kind, class... Arguments>
  void post(Arguments... arguments) {
    injectors.emplace_back(
        [=](const auto& post) { return std::make_unique<Kind>(post, arguments...); });
  }
};

// The faults of one job, and which of them have struck.
class PlantedFaults {
 public:
  PlantedFaults(Job& job, const std::vector<Fault>& faults, std::uint64_t interleaving);

  // Runs `body` on one rank's interfaces, with the injectors in front of them.
  void inject(Device& device, Communicator& communicator, const RankBody& body);

  std::vector<bool> struck() const;

 private:
  std::deque<Planting> plantings_;
  std::uint64_t interleaving_;
};

}  // namespace parity
