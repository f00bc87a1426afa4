#pragma once

#include "harness/faults/fault.h"
#include "parallel/comm/communicator.h"

namespace parity {

// Stands between one rank's engine and its two interfaces, so the engine knows of no fault. This
// one passes everything on.
class FaultInjector : public DeviceDecorator, public CommunicatorDecorator {
 public:
  struct Post {
    Device& device;
    Communicator& communicator;
    std::uint64_t interleaving;
    bool& struck;
  };

  explicit FaultInjector(const Post& post)
      : DeviceDecorator(post.device), CommunicatorDecorator(post.communicator), post_(post) {}

  void feed(Stream stream, const Site& site, const Maker& make, const Tensor& out) override {
    inner().feed(stream, site, make, out);
  }

 protected:
  void strike() const { post_.struck = true; }
  std::uint64_t interleaving() const { return post_.interleaving; }

  // Waits for the stream. Empty on a device that holds no values.
  std::optional<HostTensor> values_of(Stream stream, const Tensor& x) const {
    std::optional<HostTensor> values;
    inner().download(stream, x, [&](const HostTensor& arrived) { values = arrived; });
    inner().synchronize(stream);
    return values;
  }

 private:
  Post post_;
};

// Brings about an effect wherever a site matches.
std::unique_ptr<FaultInjector> make_site_injector(const FaultInjector::Post& post,
                                                  const SiteFault& fault);

}  // namespace parity
