#include "harness/faults/fault_plan.h"

#include "harness/faults/known_bugs.h"

namespace parity {

FaultPlan::FaultPlan(Job& job, const std::vector<Fault>& faults, std::uint64_t interleaving)
    : interleaving_(interleaving) {
  for (const Fault& fault : faults) {
    Planting& planting = plantings_.emplace_back(Planting{job});
    if (const auto* at_site = std::get_if<SiteFault>(&fault.what)) {
      planting.at(*at_site);
    } else {
      std::get<const KnownBug*>(fault.what)->plant(planting);
    }
  }
}

void FaultPlan::sabotage(Device& device, Communicator& communicator, const RankBody& body) {
  std::vector<std::unique_ptr<Saboteur>> chain;
  Device* front_device = &device;
  Communicator* front_communicator = &communicator;
  for (Planting& planting : plantings_) {
    for (const auto& make : planting.saboteurs) {
      chain.push_back(make({*front_device, *front_communicator, interleaving_, planting.struck}));
      front_device = chain.back().get();
      front_communicator = chain.back().get();
    }
  }
  body(*front_device, *front_communicator);
}

std::vector<bool> FaultPlan::struck() const {
  std::vector<bool> struck;
  for (const Planting& planting : plantings_) struck.push_back(planting.struck);
  return struck;
}

}  // namespace parity
