#pragma once

#include "parallel/comm/communicator.h"
#include "scenarios/layout.h"

namespace parity {

// One axis of the mesh, as one rank sees it.
struct Axis {
  GroupPtr group;
  int index = 0;

  int size() const { return group->size(); }

  // This rank's part of `total` items.
  Range share(Index total) const { return chunk(total, size(), index); }
};

// The result of communication that may still be under way.
struct InFlight {
  Site site;
  Event done;
};

// One rank's place in the mesh, and its hands: kernels go to the compute stream and requests to the
// communication stream, with the event waits between them made here and nowhere else.
class Rank {
 public:
  Rank(const Layout& layout, Device& device, Communicator& communicator);

  int index() const { return communicator_.rank(); }
  const Axis& pp() const { return pp_; }
  const Axis& fsdp() const { return fsdp_; }
  const Axis& tp() const { return tp_; }
  Dtype working() const { return dtype_; }
  Dtype master() const { return master_dtype(dtype_); }

  int step() const { return step_; }
  void begin_step(int step) { step_ = step; }

  Tensor empty(Dtype dtype, const Shape& shape) { return device_.allocate(dtype, shape); }
  Tensor empty_like(const Tensor& x) { return empty(x.dtype(), x.shape()); }
  Tensor filled(const Site& site, Dtype dtype, const Shape& shape, double value);
  Tensor upload(HostTensor values);

  // x itself where it already has that dtype.
  Tensor cast(const Site& site, const Tensor& x, Dtype dtype);
  Tensor add(const Site& site, const Tensor& a, const Tensor& b);

  void launch(const Site& site, const Kernel& kernel);

  // Starts the requests once the compute stream has done all that it has been given so far.
  InFlight start(const Site& site, std::vector<Request> requests);

  // Later kernels wait for the result.
  void await(const InFlight& in_flight);

  // In place, and awaited.
  void all_reduce(const Site& site, const Axis& axis, const Tensor& x, Reduction reduction);

  // The values of fp64 scalars, which are there after the next synchronize().
  std::shared_ptr<const std::vector<double>> read_later(const std::vector<Tensor>& scalars);

  // Blocks until both streams are idle.
  void synchronize();

 private:
  Site now(Site site, std::string_view detail = {}) const;

  Device& device_;
  Communicator& communicator_;
  Dtype dtype_;
  Axis pp_;
  Axis fsdp_;
  Axis tp_;
  int step_ = 0;
};

}  // namespace parity
