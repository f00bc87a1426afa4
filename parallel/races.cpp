#include "parallel/races.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace parity {
namespace {

struct NumberedEvent final : EventState {
  Event inner;
  Stream stream = Stream::compute;
  Index uses = 0;  // that came before it
};

}  // namespace

void RaceDetector::use(Stream stream, const Site& site, const Tensor& tensor, bool writes) {
  if (!tensor || !report_) return;
  const bool computes = stream == Stream::compute;
  const Use& later = unawaited(stream).emplace_back(Use{uses_++, site, tensor.footprint(), writes});
  for (const Use& earlier : unawaited(computes ? Stream::communication : Stream::compute)) {
    if (!(writes || earlier.writes) || !earlier.memory.overlaps(later.memory)) continue;
    const auto verb = [](const Use& one) { return one.writes ? "writes" : "reads"; };
    const Site& call = computes ? earlier.site : site;
    return std::exchange(report_, {})(
        {call.step, rank_, to_string(call),
         fmt::format("an event wait is missing: {} {} memory that {} {} on the other stream",
                     to_string(site), verb(later), to_string(earlier.site), verb(earlier))});
  }
}

void RaceDetector::launch(Stream stream, const Site& site, const Kernel& kernel) {
  for (const Tensor& input : inputs_of(kernel)) reads(stream, site, input);
  for (const Tensor& output : outputs_of(kernel)) writes(stream, site, output);
  inner().launch(stream, site, kernel);
}

void RaceDetector::upload(Stream stream, HostTensor values, const Tensor& out) {
  writes(stream, {"host", "upload"}, out);
  inner().upload(stream, std::move(values), out);
}

void RaceDetector::feed(Stream stream, const Site& site, const Maker& make, const Tensor& out) {
  writes(stream, site, out);
  inner().feed(stream, site, make, out);
}

void RaceDetector::download(Stream stream, const Tensor& tensor, Receiver receive) {
  reads(stream, {"host", "download"}, tensor);
  inner().download(stream, tensor, std::move(receive));
}

Event RaceDetector::record(Stream stream) {
  auto event = std::make_shared<NumberedEvent>();
  event->inner = inner().record(stream);
  event->stream = stream;
  event->uses = uses_;
  return event;
}

void RaceDetector::wait(Stream stream, const Site& site, const Event& event) {
  const auto& numbered = static_cast<const NumberedEvent&>(*event);
  if (stream != numbered.stream) {
    std::vector<Use>& uses = unawaited(numbered.stream);
    uses.erase(uses.begin(), std::ranges::lower_bound(uses, numbered.uses, {}, &Use::number));
  }
  inner().wait(stream, site, numbered.inner);
}

void RaceDetector::synchronize(Stream stream) {
  unawaited(stream).clear();
  inner().synchronize(stream);
}

void RaceDetectingCommunicator::issue(std::span<const Request> requests) {
  for (const Request& request : requests) {
    detector_.reads(Stream::communication, request.site, request.input);
    detector_.writes(Stream::communication, request.site, request.output);
  }
  CommunicatorDecorator::issue(requests);
}

}  // namespace parity
