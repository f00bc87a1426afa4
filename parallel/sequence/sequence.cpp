#include "parallel/sequence/sequence.h"

#include "parallel/sequence/slices.h"

namespace parity {

Sequence::Sequence(Rank& rank, const Layout& layout, Index length, Index chunk)
    : rank_(rank),
      length_(length),
      chunk_(chunk),
      holders_(layout.cp > 1 || layout.sp ? rank.sequence() : rank.alone()),
      inside_(Positions::zigzag(length, layout.cp, rank.cp().index)),
      tp_(TensorParallel::make(rank, layout)),
      keys_(KeyExchange::make(layout.cp_method, rank, layout.cp > 1 ? rank.cp() : rank.alone(),
                              length)) {
  const int parts = holders_.size() / layout.cp;
  for (int i = 0; i < holders_.size(); ++i) {
    outside_by_rank_.push_back(
        Positions::zigzag(length, layout.cp, i / parts).part(parts, i % parts));
  }
}

// Each run of positions needs one more from beyond its edge. Both ends of a transfer go through the
// runs in one order, so the transfers meet.
Tensor Sequence::shifted(const Site& site, const Tensor& x, Index by) const {
  const Positions& own = outside();
  Tensor y = rank_.filled(site, x.dtype(), x.shape(), 0);
  std::vector<Request> transfers;
  std::vector<kernel::CopyRange> edges;
  for (int taker = 0; taker < holders_.size(); ++taker) {
    for (const Range& run : outside_by_rank_[taker].runs()) {
      const Index edge = by > 0 ? run.begin : run.end() - 1;
      const auto holder = std::ranges::find_if(
          outside_by_rank_, [&](const Positions& held) { return held.contains(edge - by); });
      const auto giver = static_cast<int>(holder - outside_by_rank_.begin());
      if (giver == holders_.size()) continue;
      const Range from{holder->count_below(edge - by), 1};
      if (giver == holders_.index && taker == holders_.index) {
        edges.push_back({x, y, from, own.count_below(edge)});
      } else if (giver == holders_.index) {
        transfers.push_back(holders_.send(site, slice(rank_, site, x, from), taker));
      } else if (taker == holders_.index) {
        edges.push_back(
            {rank_.empty(x.dtype(), x.shape().with(1, 1)), y, {0, 1}, own.count_below(edge)});
        transfers.push_back(holders_.receive(site, edges.back().x, giver));
      }
    }
  }
  if (!transfers.empty()) rank_.await(rank_.start(site, std::move(transfers)));
  for (const kernel::CopyRange& edge : edges) rank_.launch(site, edge);
  for (const Range& run : own.runs()) {
    const Index from = own.count_below(run.begin) + (by > 0 ? 0 : 1);
    rank_.launch(site, kernel::CopyRange{x, y, {from, run.size - 1}, from + by});
  }
  return y;
}

}  // namespace parity
