#include "harness/fault_decorators.h"

#include <utility>

namespace parity {
namespace {

constexpr double kScale = 1.01;

// One step narrower, except that bf16 has only wider neighbours.
Dtype other_dtype(Dtype dtype) { return dtype == Dtype::fp32 ? Dtype::bf16 : Dtype::fp32; }

}  // namespace

void FaultyDevice::launch(Stream stream, const Site& site, const Kernel& kernel) {
  if (plan_.strikes(Effect::skip, site, rank_)) return;
  inner().launch(stream, site, kernel);

  const Tensor out = outputs_of(kernel).front();
  if (plan_.strikes(Effect::scale, site, rank_)) {
    inner().launch(stream, site, kernel::Scale{out, out, kScale});
  }
  if (out.dtype() != Dtype::bf16 && plan_.strikes(Effect::cast, site, rank_)) {
    const Tensor narrow = allocate(other_dtype(out.dtype()), out.shape());
    inner().launch(stream, site, kernel::Copy{out, narrow});
    inner().launch(stream, site, kernel::Copy{narrow, out});
  }
}

void FaultyDevice::wait(Stream stream, const Site& site, const Event& event) {
  if (!plan_.strikes(Effect::skip, site, rank_)) inner().wait(stream, site, event);
}

void FaultyCommunicator::issue(std::span<const Request> requests) {
  constexpr Stream kStream = Stream::communication;
  std::vector<Request> issued;
  std::vector<std::pair<Site, Kernel>> afterwards;
  for (Request request : requests) {
    const Site& site = request.site;
    if (plan_.strikes(Effect::skip, site, rank())) continue;
    Tensor& in = request.input;
    Tensor& out = request.output;

    if (plan_.strikes(Effect::cast, site, rank())) {
      const auto recast = [&](Tensor& x) {
        return std::exchange(x, device_.allocate(other_dtype(x.dtype()), x.shape()));
      };
      if (in) {
        const Tensor original = recast(in);
        device_.launch(kStream, site, kernel::Copy{original, in});
      }
      if (out) {
        const Tensor original = recast(out);
        afterwards.emplace_back(site, kernel::Copy{out, original});
      }
    }
    if (plan_.strikes(Effect::scale, site, rank())) {
      if (out) {
        afterwards.insert(afterwards.begin(), {site, kernel::Scale{out, out, kScale}});
      } else {
        const Tensor original = std::exchange(in, device_.allocate(in.dtype(), in.shape()));
        device_.launch(kStream, site, kernel::Scale{original, in, kScale});
      }
    }
    issued.push_back(std::move(request));
  }
  CommunicatorDecorator::issue(issued);
  for (const auto& [site, kernel] : afterwards) device_.launch(kStream, site, kernel);
}

}  // namespace parity
