#pragma once

#include "harness/fault.h"
#include "parallel/comm/communicator.h"

// Faults are planted between the engine and its two interfaces, so the engine knows of none.
namespace parity {

class FaultyDevice final : public DeviceDecorator {
 public:
  FaultyDevice(Device& inner, FaultPlan& plan, int rank)
      : DeviceDecorator(inner), plan_(plan), rank_(rank) {}

  void launch(Stream stream, const Site& site, const Kernel& kernel) override;
  void wait(Stream stream, const Site& site, const Event& event) override;

 private:
  FaultPlan& plan_;
  int rank_;
};

class FaultyCommunicator final : public CommunicatorDecorator {
 public:
  FaultyCommunicator(Communicator& inner, Device& device, FaultPlan& plan)
      : CommunicatorDecorator(inner), device_(device), plan_(plan) {}

  void issue(std::span<const Request> requests) override;

 private:
  Device& device_;
  FaultPlan& plan_;
};

}  // namespace parity
