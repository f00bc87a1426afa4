#pragma once

#include <deque>

#include "parallel/comm/communicator.h"

namespace parity {

// A rank's two streams use the same memory, one of them writes, and no event orders them.
struct Race {
  int step = 0;
  int rank = 0;
  std::string site;  // of the use on the communication stream
  std::string message;
};

// Keeps the earlier of the two.
void note_race(std::optional<Race>& first, const Race& race);

// Finds races from the order of one rank's calls, whether or not the run happens to lose them.
class RaceDetector final : public DeviceDecorator {
 public:
  RaceDetector(Device& inner, int rank, std::optional<Race>& first)
      : DeviceDecorator(inner), rank_(rank), first_(first) {}

  void launch(Stream stream, const Site& site, const Kernel& kernel) override;
  void upload(Stream stream, HostTensor values, const Tensor& out) override;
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
  std::deque<Use>& unawaited(Stream stream) { return unawaited_.at(static_cast<int>(stream)); }

  int rank_;
  std::optional<Race>& first_;
  Index uses_ = 0;
  std::array<std::deque<Use>, kStreams> unawaited_;  // by the other stream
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
