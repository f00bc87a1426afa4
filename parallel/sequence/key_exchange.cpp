#include "parallel/sequence/key_exchange.h"

#include "parallel/ring.h"
#include "parallel/sequence/slices.h"
#include "parallel/sum.h"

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

class AllGather final : public KeyExchange {
 public:
  AllGather(Rank& rank, Axis cp, std::vector<Positions> shards)
      : rank_(rank), cp_(std::move(cp)), shards_(std::move(shards)) {}

  void forward(std::string_view module, const KeyValues& own, const Attend& attend) override {
    const KeyValues all = gather({module, "all_gather_keys"}, own);
    attend(all, Positions::all(all.k.shape()[1]));
  }

  KeyValues backward(std::string_view module, const KeyValues& own,
                     const Differentiate& differentiate) override {
    const KeyValues all = gather({module, "all_gather_keys_again"}, own);
    const auto [dk, dv] = differentiate(all, Positions::all(all.k.shape()[1]));
    const Site site{module, "reduce_scatter_key_gradients"};
    std::vector<Request> scatters;
    for (const Tensor& gradient : {dk, dv}) {
      const Tensor stacked = stack(rank_, {module, "stack_key_gradients"}, gradient, shards_);
      Sum sum(rank_, stacked.dtype(), stacked.shape(), cp_.size());
      sum.add(site, stacked);
      scatters.push_back(sum.reduce_scatter(site, cp_));
    }
    rank_.await(rank_.start(site, scatters));
    return {scatters[0].output, scatters[1].output};
  }

 private:
  KeyValues gather(const Site& site, const KeyValues& own) {
    const KeyValues stacked{empty_stack(rank_, own.k, cp_.size()),
                            empty_stack(rank_, own.v, cp_.size())};
    rank_.await(rank_.start(site, {{CallKind::all_gather, site, cp_.group, own.k, stacked.k},
                                   {CallKind::all_gather, site, cp_.group, own.v, stacked.v}}));
    const Site ordering{site.scope, "unstack_keys"};
    return {unstack(rank_, ordering, stacked.k, shards_),
            unstack(rank_, ordering, stacked.v, shards_)};
  }

  Rank& rank_;
  Axis cp_;
  std::vector<Positions> shards_;
};

}  // namespace

std::unique_ptr<KeyExchange> KeyExchange::make(CpMethod method, Rank& rank, const Axis& cp,
                                               Index length) {
  std::vector<Positions> shards;
  for (int i = 0; i < cp.size(); ++i) shards.push_back(Positions::zigzag(length, cp.size(), i));
  if (method == CpMethod::ring || cp.size() == 1)
    return std::make_unique<Ring>(rank, cp, std::move(shards));
  return std::make_unique<AllGather>(rank, cp, std::move(shards));
}

}  // namespace parity
