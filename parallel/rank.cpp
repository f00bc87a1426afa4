#include "parallel/rank.h"

namespace parity {
namespace {

// The ranks that differ from this one only along an axis whose neighbours are `stride` apart.
Axis join_axis(Communicator& communicator, const char* name, int size, int stride) {
  const int index = communicator.rank() / stride % size;
  auto group = std::make_shared<Group>(Group{name});
  for (int i = 0; i < size; ++i) group->ranks.push_back(communicator.rank() + (i - index) * stride);
  if (size > 1) communicator.join(group);
  return {std::move(group), index};
}

}  // namespace

Rank::Rank(const Layout& layout, Device& device, Communicator& communicator)
    : device_(device),
      communicator_(communicator),
      dtype_(layout.dtype),
      pp_(join_axis(communicator, "pp", layout.pp, layout.fsdp * layout.tp)),
      fsdp_(join_axis(communicator, "fsdp", layout.fsdp, layout.tp)),
      tp_(join_axis(communicator, "tp", layout.tp, 1)) {}

Site Rank::now(Site site, std::string_view detail) const {
  site.detail = detail;
  site.step = step_;
  return site;
}

void Rank::launch(const Site& site, const Kernel& kernel) {
  device_.launch(Stream::compute, now(site), kernel);
}

Tensor Rank::filled(const Site& site, Dtype dtype, const Shape& shape, double value) {
  Tensor out = empty(dtype, shape);
  launch(site, kernel::Fill{out, value});
  return out;
}

Tensor Rank::upload(HostTensor values) {
  Tensor out = empty(values.dtype, values.shape);
  device_.upload(Stream::compute, std::move(values), out);
  return out;
}

Tensor Rank::cast(const Site& site, const Tensor& x, Dtype dtype) {
  if (x.dtype() == dtype) return x;
  Tensor out = empty(dtype, x.shape());
  launch(site, kernel::Copy{x, out});
  return out;
}

Tensor Rank::add(const Site& site, const Tensor& a, const Tensor& b) {
  Tensor out = empty_like(a);
  launch(site, kernel::Add{a, b, out});
  return out;
}

InFlight Rank::start(const Site& site, std::vector<Request> requests) {
  for (Request& request : requests) request.site = now(request.site);
  device_.wait(Stream::communication, now(site, "wait_input"), device_.record(Stream::compute));
  communicator_.issue(requests);
  return {site, device_.record(Stream::communication)};
}

void Rank::await(const InFlight& in_flight) {
  device_.wait(Stream::compute, now(in_flight.site, "wait_result"), in_flight.done);
}

void Rank::all_reduce(const Site& site, const Axis& axis, const Tensor& x, Reduction reduction) {
  if (axis.size() == 1) return;
  await(start(site, {{CallKind::all_reduce, site, axis.group, x, x, reduction}}));
}

std::shared_ptr<const std::vector<double>> Rank::read_later(const std::vector<Tensor>& scalars) {
  auto values = std::make_shared<std::vector<double>>(scalars.size());
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    device_.download(Stream::compute, scalars[i], [values, i](const HostTensor& scalar) {
      (*values)[i] = scalar.as<double>()[0];
    });
  }
  return values;
}

void Rank::synchronize() {
  device_.synchronize(Stream::compute);
  device_.synchronize(Stream::communication);
}

}  // namespace parity
