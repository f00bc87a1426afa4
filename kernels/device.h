#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/host_tensor.h"
#include "kernels/kernel.h"

namespace parity {

// Where in the engine a call is made, and when. It only refers to its text, which is literals or
// names that live as long as the model.
struct Site {
  std::string_view scope;      // "model.layers.3.mlp"
  std::string_view operation;  // "all_reduce"
  std::string_view detail;     // for the event waits around it: "wait_input", "wait_result"
  int step = 0;                // 0 before the first step
};

// The text's parts, joined by slashes.
std::string to_string(const Site& site);

// A point in a stream. Only the device that made it knows what is inside.
class EventState {
 public:
  virtual ~EventState() = default;
};
using Event = std::shared_ptr<EventState>;

// One rank's processor. Every call but synchronize() only queues work, and returns.
class Device {
 public:
  using Maker = std::function<HostTensor()>;
  using Receiver = std::function<void(const HostTensor&)>;

  virtual ~Device() = default;

  // The contents are undefined.
  virtual Tensor allocate(Dtype dtype, const Shape& shape) = 0;

  virtual void launch(Stream stream, const Site& site, const Kernel& kernel) = 0;
  virtual void upload(Stream stream, HostTensor values, const Tensor& out) = 0;

  // Uploads what the host computes for the engine. `make` is called at once, or by a device that
  // holds no values, never.
  virtual void feed(Stream stream, const Site& /*site*/, const Maker& make, const Tensor& out) {
    upload(stream, make(), out);
  }

  // `receive` is called on the issuing thread, at the latest when the stream is next synchronized.
  virtual void download(Stream stream, const Tensor& tensor, Receiver receive) = 0;

  // The event happens when all the work queued so far on `stream` is done.
  virtual Event record(Stream stream) = 0;

  // Holds back later work on `stream` until the event has happened.
  virtual void wait(Stream stream, const Site& site, const Event& event) = 0;

  // Blocks the rank until all the work queued on `stream` is done.
  virtual void synchronize(Stream stream) = 0;
};

// Passes every call on. Decorators override the calls that they change.
class DeviceDecorator : public Device {
 public:
  explicit DeviceDecorator(Device& inner) : inner_(inner) {}

  Tensor allocate(Dtype dtype, const Shape& shape) override {
    return inner_.allocate(dtype, shape);
  }
  void launch(Stream stream, const Site& site, const Kernel& kernel) override {
    inner_.launch(stream, site, kernel);
  }
  void upload(Stream stream, HostTensor values, const Tensor& out) override {
    inner_.upload(stream, std::move(values), out);
  }
  void download(Stream stream, const Tensor& tensor, Receiver receive) override {
    inner_.download(stream, tensor, std::move(receive));
  }
  Event record(Stream stream) override { return inner_.record(stream); }
  void wait(Stream stream, const Site& site, const Event& event) override {
    inner_.wait(stream, site, event);
  }
  void synchronize(Stream stream) override { inner_.synchronize(stream); }

  Device& inner() const { return inner_; }

 private:
  Device& inner_;
};

// validate(), with the site in the error.
void validate(const Site& site, const Kernel& kernel);

// Throws std::logic_error unless the two have one dtype and size.
void validate_upload(const HostTensor& values, const Tensor& out);

}  // namespace parity
