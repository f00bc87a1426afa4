#pragma once

#include <vector>

#include "parallel/comm/communicator.h"

namespace parity {

// In a race, a rank's two streams use the same memory, one of them writes, and no event orders
// them. This finds a rank's first from the order of its calls, whether or not the run loses it.
class RaceDetector final : public DeviceDecorator {
 public:
  RaceDetector(Device& inner, int rank, std::function<void(const Violation&)> report)
      : DeviceDecorator(inner), rank_(rank), report_(std::move(report)) {}

  void launch(Stream stream, const Site& site, const Kernel& kernel) override;
  void upload(Stream stream, HostTensor values, const Tensor& out) override;
  void feed(Stream stream, const Site& site, const Maker& make, const Tensor& out) override;
  void download(Stream stream, const Tensor& tensor, Receiver receive) override;
  Event record(Stream stream) override;
  void wait(Stream stream, const Site& site, const Event& event) override;
  void synchronize(Stream stream) override;

  void reads(Stream stream, const Site& site, const Tensor& x) { use(stream, site, x, false); }
  void writes(Stream stream, const Site& site, const Tensor& x) { use(stream, site, x, true); }

 private:
  struct Use {
    Index number;
    Site site;
    Footprint memory;
    bool writes;
  };

  void use(Stream stream, const Site& site, const Tensor& tensor, bool writes);
  std::vector<Use>& unawaited(Stream stream) { return unawaited_.at(static_cast<int>(stream)); }

  int rank_;
  std::function<void(const Violation&)> report_;  // empty once it has been called
  Index uses_ = 0;
  std::array<std::vector<Use>, kStreams> unawaited_;  // by the other stream
};

// Shows a detector what the transport does.
class RaceDetectingCommunicator final : public CommunicatorDecorator {
 public:
  RaceDetectingCommunicator(Communicator& inner, RaceDetector& detector)
      : CommunicatorDecorator(inner), detector_(detector) {}

  void issue(std::span<const Request> requests) override;

 private:
  RaceDetector& detector_;
};

}  // namespace parity
