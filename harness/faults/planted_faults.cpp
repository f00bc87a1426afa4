#include "harness/faults/planted_faults.h"

#include "harness/faults/known_bugs.h"

namespace parity {

PlantedFaults::PlantedFaults(Job& job, const std::vector<Fault>& faults, std::uint64_t interleaving)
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

void PlantedFaults::inject(Device& device, Communicator& communicator, const RankBody& body) {
  std::vector<std::unique_ptr<FaultInjector>> chain;
  Device* front_device = &device;
  Communicator* front_communicator = &communicator;
  for (Planting& planting : plantings_) {
    for (const auto& make : planting.injectors) {
      chain.push_back(make({*front_device, *front_communicator, interleaving_, planting.struck}));
      front_device = chain.back().get();
      front_communicator = chain.back().get();
    }
  }
  body(*front_device, *front_communicator);
}

std::vector<bool> PlantedFaults::struck() const {
  std::vector<bool> struck;
  for (const Planting& planting : plantings_) struck.push_back(planting.struck);
  return struck;
}

}  // namespace parity
