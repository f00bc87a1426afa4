#include "parallel/shards.h"

namespace parity {

WeightShard::WeightShard(Rank& rank, WeightPart part, int place, const StateSource& source)
    : rank_(rank),
      part_(std::move(part)),
      place_(place),
      box_(part_.box.narrowed(0, rank.fsdp().share(part_.box.extent[0]))),
      chunk_shape_(box_.extent.with(0, ceil_div(part_.box.extent[0], rank.fsdp().size()))) {
  for (const Slot& slot : slots_of(part_.frozen)) {
    chunks_.push_back(rank.feed({name(), "load"}, rank.master(), chunk_shape_, [&] {
      HostTensor chunk = source.read(slot.end, name(), box_);
      if (chunk.dtype != rank.master()) chunk = narrow(widen(chunk), rank.master());
      chunk.shape = chunk_shape_;
      chunk.bytes.resize(chunk_shape_.elements() * size_of(chunk.dtype));
      return chunk;
    }));
  }
  finish_update();
}

std::vector<Tensor> WeightShard::state() const {
  std::vector<Tensor> tensors;
  for (const Tensor& chunk : chunks_) tensors.push_back(unpadded(chunk));
  return tensors;
}

Tensor WeightShard::gradient() { return unpadded(chunk_gradient().total(name())); }

void WeightShard::finish_update() {
  working_chunk_ = rank_.cast({name(), "cast"}, chunks_.front(), rank_.working());
  chunk_gradient_.emplace(rank_, part_.role, chunk_shape_);
}

WeightShard& Shards::load(const WeightPart& part, int place, const StateSource& source) {
  const auto loaded = std::ranges::find(shards_, part.name, &WeightShard::name);
  return loaded != shards_.end() ? *loaded : shards_.emplace_back(rank_, part, place, source);
}

std::vector<WeightShard*> Shards::trained() {
  std::vector<WeightShard*> trained;
  for (WeightShard& shard : shards_) {
    if (!shard.part().frozen) trained.push_back(&shard);
  }
  return trained;
}

void Shards::sum_gradients_of_copies() {
  std::vector<WeightShard*> shards = trained();
  all_reduce_gradients("all_reduce_replicas", rank_.replicas(), shards);
  for (WeightShard* shard : shards) {
    if (tie_ && is_tied(*shard)) exchange_gradient(*shard, *tie_);
  }
  std::erase_if(shards, [](const auto* shard) { return shard->part().split != Split::positions; });
  all_reduce_gradients("all_reduce_tp", rank_.tp(), shards);
}

void Shards::all_reduce_gradients(std::string_view operation, const Axis& axis,
                                  const std::vector<WeightShard*>& shards) {
  if (axis.size() == 1 || shards.empty()) return;
  std::vector<Request> reductions;
  for (WeightShard* shard : shards) {
    reductions.push_back(
        shard->chunk_gradient().all_reduce_request({shard->name(), operation}, axis));
  }
  rank_.await(rank_.start({"gradients", operation}, std::move(reductions)));
}

// a + b and b + a are the same bits, so the two copies stay equal.
void Shards::exchange_gradient(WeightShard& tied, const Tie& tie) {
  const Axis& pp = rank_.pp();
  const int other = pp.index == tie.first_holder ? tie.last_holder : tie.first_holder;
  const Site site{tied.name(), "exchange_tied"};
  const Tensor own = tied.chunk_gradient().partial(site.scope);
  const Tensor theirs = rank_.empty_like(own);
  const Role role = tied.part().role;
  rank_.await(
      rank_.start(site, {pp.send(site, own, other, role), pp.receive(site, theirs, other, role)}));
  tied.chunk_gradient().add_partial({tied.name(), "add_tied"}, theirs);
}

bool Shards::is_first_copy_in_replica(const WeightShard& shard) const {
  const Split split = shard.part().split;
  const bool copied_over_tp = split == Split::none || split == Split::positions;
  if (copied_over_tp && rank_.tp().index > 0) return false;
  return !tie_ || !is_tied(shard) || rank_.pp().index == tie_->first_holder;
}

Tensor Shards::squared_gradient_norm() {
  Sum squares(rank_, Role::total, {});
  for (WeightShard* shard : trained()) {
    if (!is_first_copy_in_replica(*shard)) continue;
    const Site site{shard->name(), "squared_norm"};
    launch_terms(rank_, site, kernel::Total{shard->gradient(), squares.partial(site.scope), true});
  }
  squares.all_reduce({"grad_norm", "all_reduce_tp"}, rank_.tp());
  squares.all_reduce({"grad_norm", "all_reduce_fsdp"}, rank_.fsdp());
  squares.all_reduce({"grad_norm", "all_reduce_pp"}, rank_.pp());
  return squares.total("grad_norm");
}

void Shards::save(const Path& folder, int ranks) {
  const auto pieces = std::make_shared<std::vector<SavedPiece>>();
  for (const WeightShard& shard : shards_) {
    if (rank_.replicas().index > 0 || !is_first_copy_in_replica(shard)) continue;
    const std::vector<Tensor> state = shard.state();
    for (std::size_t i = 0; i < state.size(); ++i) {
      rank_.download(state[i], [pieces, &shard, i](const HostTensor& values) {
        pieces->push_back({kSlots.at(i).end, shard.name(), shard.box(), values});
      });
    }
  }
  rank_.synchronize();
  write_checkpoint(folder, {rank_.step(), rank_.index(), ranks}, std::move(*pieces));
}

}  // namespace parity
