#include "parallel/sequence/key_exchange.h"

#include "parallel/ring.h"
#include "parallel/sequence/slices.h"

namespace parity {
namespace {

KeyValues pair_of(const std::vector<Tensor>& tensors) { return {tensors.at(0), tensors.at(1)}; }

class Ring final : public KeyExchange {
 public:
  Ring(Rank& rank, Axis cp, std::vector<Positions> shards)
      : rank_(rank), cp_(std::move(cp)), shards_(std::move(shards)) {}

  void forward(std::string_view module, const KeyValues& own, const Attend& attend) override {
    circulate({module, "ring_keys"}, own, attend);
  }

  // A shard's gradient follows it round the ring, one step behind, and so ends at its owner.
  KeyValues backward(std::string_view module, const KeyValues& own,
                     const Differentiate& differentiate) override {
    KeyValues so_far;
    std::optional<RingPass> travelling;
    circulate(
        {module, "ring_keys_again"}, own, [&](const KeyValues& keys, const Positions& positions) {
          so_far = differentiate(keys, positions);
          if (travelling) {
            const Site site{module, "ring_add_key_gradients"};
            const KeyValues earlier = pair_of(travelling->arrived());
            so_far = {rank_.add(site, earlier.k, so_far.k), rank_.add(site, earlier.v, so_far.v)};
          }
          if (cp_.size() == 1) return;
          travelling.emplace(rank_, Site{module, "ring_key_gradients"}, cp_,
                             std::vector{so_far.k, so_far.v});
        });
    return travelling ? pair_of(travelling->arrived()) : so_far;
  }

 private:
  void circulate(const Site& site, KeyValues keys, const Attend& use) {
    for (int turn = 0; turn < cp_.size(); ++turn) {
      std::optional<RingPass> next;
      if (turn + 1 < cp_.size()) next.emplace(rank_, site, cp_, std::vector{keys.k, keys.v});
      use(keys, shards_[cp_.neighbour(-turn)]);
      if (next) keys = pair_of(next->arrived());
    }
  }

  Rank& rank_;
  Axis cp_;
  std::vector<Positions> shards_;
};

// The queries meet all the keys at once.
class WholeRow : public KeyExchange {
 public:
  WholeRow(Rank& rank, Axis cp, std::vector<Positions> shards)
      : rank_(rank), cp_(std::move(cp)), shards_(std::move(shards)) {}

  void forward(std::string_view module, const KeyValues& own, const Attend& attend) override {
    const KeyValues all = in_order(module, gather(module, own, /*again=*/false));
    attend(all, Positions::all(all.k.shape()[1]));
  }

  KeyValues backward(std::string_view module, const KeyValues& own,
                     const Differentiate& differentiate) override {
    const KeyValues all = in_order(module, gather(module, own, /*again=*/true));
    const auto [dk, dv] = differentiate(all, Positions::all(all.k.shape()[1]));
    const Site stacking{module, "stack_key_gradients"};
    return reduce(module,
                  {stack(rank_, stacking, dk, shards_), stack(rank_, stacking, dv, shards_)});
  }

 protected:
  Rank& rank() const { return rank_; }
  const Axis& cp() const { return cp_; }

  KeyValues empty_stacks(const KeyValues& own) const {
    return {empty_stack(rank_, own.k, cp_.size()), empty_stack(rank_, own.v, cp_.size())};
  }

 private:
  // To and from stacks of the ranks' shards.
  virtual KeyValues gather(std::string_view module, const KeyValues& own, bool again) = 0;
  virtual KeyValues reduce(std::string_view module, const KeyValues& stacked) = 0;

  KeyValues in_order(std::string_view module, const KeyValues& stacked) {
    const Site site{module, "unstack_keys"};
    return {unstack(rank_, site, stacked.k, shards_), unstack(rank_, site, stacked.v, shards_)};
  }

  Rank& rank_;
  Axis cp_;
  std::vector<Positions> shards_;
};

class AllGather final : public WholeRow {
 public:
  using WholeRow::WholeRow;

 private:
  KeyValues gather(std::string_view module, const KeyValues& own, bool again) override {
    const Site site{module, again ? "all_gather_keys_again" : "all_gather_keys"};
    const KeyValues stacked = empty_stacks(own);
    rank().await(rank().start(site, {{CallKind::all_gather, site, cp().group, own.k, stacked.k},
                                     {CallKind::all_gather, site, cp().group, own.v, stacked.v}}));
    return stacked;
  }

  KeyValues reduce(std::string_view module, const KeyValues& stacked) override {
    const Site site{module, "reduce_scatter_key_gradients"};
    const std::vector scatters{rank().reduce_scatter(site, cp(), stacked.k),
                               rank().reduce_scatter(site, cp(), stacked.v)};
    rank().await(rank().start(site, scatters));
    return {scatters[0].output, scatters[1].output};
  }
};

// The ring of an exact layout. Merging the softmax shard by shard would round differently for each
// cp, so the keys first go all the way round.
class CollectingRing final : public WholeRow {
 public:
  using WholeRow::WholeRow;

 private:
  KeyValues gather(std::string_view module, const KeyValues& own, bool again) override {
    const Site site{module, again ? "ring_keys_again" : "ring_keys"};
    const KeyValues stacked = empty_stacks(own);
    KeyValues keys = own;
    for (int turn = 0; turn < cp().size(); ++turn) {
      if (turn > 0) keys = passed_on(site, keys);
      const KeyValues room = shard_of(stacked, cp().neighbour(-turn));
      rank().launch({module, "collect_keys"}, kernel::Copy{keys.k, room.k});
      rank().launch({module, "collect_keys"}, kernel::Copy{keys.v, room.v});
    }
    return stacked;
  }

  // Each shard's sum goes once round the ring, and ends at its owner.
  KeyValues reduce(std::string_view module, const KeyValues& stacked) override {
    const Site adding{module, "ring_add_key_gradients"};
    KeyValues so_far = shard_of(stacked, cp().neighbour(-1));
    for (int turn = 1; turn < cp().size(); ++turn) {
      const KeyValues earlier = passed_on({module, "ring_key_gradients"}, so_far);
      const KeyValues own = shard_of(stacked, cp().neighbour(-turn - 1));
      so_far = {rank().add(adding, earlier.k, own.k), rank().add(adding, earlier.v, own.v)};
    }
    return so_far;
  }

  KeyValues passed_on(const Site& site, const KeyValues& keys) {
    return pair_of(RingPass(rank(), site, cp(), {keys.k, keys.v}).arrived());
  }
  KeyValues shard_of(const KeyValues& stacked, int index) const {
    return {part_of(stacked.k, index, cp().size()), part_of(stacked.v, index, cp().size())};
  }
};

}  // namespace

std::unique_ptr<KeyExchange> KeyExchange::make(CpMethod method, Rank& rank, const Axis& cp,
                                               Index length) {
  std::vector<Positions> shards;
  for (int i = 0; i < cp.size(); ++i) shards.push_back(Positions::zigzag(length, cp.size(), i));
  if (cp.size() > 1 && method == CpMethod::all_gather)
    return std::make_unique<AllGather>(rank, cp, std::move(shards));
  if (cp.size() > 1 && rank.is_exact())
    return std::make_unique<CollectingRing>(rank, cp, std::move(shards));
  return std::make_unique<Ring>(rank, cp, std::move(shards));
}

}  // namespace parity
