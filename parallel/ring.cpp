#include "parallel/ring.h"

namespace parity {

RingPass::RingPass(Rank& rank, const Site& site, const Axis& axis,
                   const std::vector<Tensor>& outgoing)
    : rank_(rank) {
  std::vector<Request> transfers;
  for (const Tensor& x : outgoing) {
    incoming_.push_back(rank.empty_like(x));
    transfers.push_back(axis.send(site, x, axis.neighbour(1)));
    transfers.push_back(axis.receive(site, incoming_.back(), axis.neighbour(-1)));
  }
  in_flight_ = rank.start(site, std::move(transfers));
}

const std::vector<Tensor>& RingPass::arrived() {
  rank_.await(in_flight_);
  return incoming_;
}

}  // namespace parity
