#include "parallel/parameters.h"

#include <stdexcept>

namespace parity {
namespace {

Box tensor_parallel_box(const Shape& shape, Split split, const Axis& tp) {
  if (split == Split::none) return Box::whole(shape);
  const int dimension = split == Split::rows ? 0 : 1;
  return Box::whole(shape).narrowed(dimension, tp.share(shape[dimension]));
}

}  // namespace

Parameter::Parameter(Rank& rank, std::string name, const Shape& shape, Split split)
    : rank_(rank),
      name_(std::move(name)),
      split_(split),
      box_(tensor_parallel_box(shape, split, rank.tp())),
      shard_box_(box_.narrowed(0, rank.fsdp().share(box_.extent[0]))),
      chunk_shape_(box_.extent.with(0, ceil_div(box_.extent[0], rank.fsdp().size()))) {}

void Parameter::load(const HostTensor& whole) {
  HostTensor chunk = cut(whole, shard_box_);
  chunk.shape = chunk_shape_;
  chunk.bytes.resize(chunk_shape_.elements() * size_of(chunk.dtype));

  const Site site{name_, "load"};
  padded_ = {rank_.cast(site, rank_.upload(std::move(chunk)), rank_.master()),
             rank_.filled(site, rank_.master(), chunk_shape_, 0),
             rank_.filled(site, rank_.master(), chunk_shape_, 0)};
  finish_update();
}

const Tensor& Parameter::weight() const {
  if (!gathered_) throw std::logic_error(name_ + " is used while it is not gathered");
  return gathered_;
}

Sum& Parameter::gradient() {
  if (!box_gradient_)
    box_gradient_.emplace(rank_, rank_.master(), box_.extent, rank_.fsdp().size());
  return *box_gradient_;
}

Parameter::Shard Parameter::shard() const {
  return {unpadded(padded_.weight), unpadded(padded_.exp_avg), unpadded(padded_.exp_avg_sq)};
}

Tensor Parameter::shard_gradient() {
  return unpadded(chunk_gradient_.value().running({name_, "gradient"}));
}

void Parameter::finish_update() {
  working_chunk_ = rank_.cast({name_, "cast"}, padded_.weight, rank_.working());
  chunk_gradient_.emplace(rank_, rank_.master(), chunk_shape_);
}

Parameter& ParameterGroup::declare(const std::string& name, const Shape& shape, Split split) {
  return parameters_.emplace_back(rank_, name, shape, split);
}

void ParameterGroup::load(const Weights& weights) {
  for (Parameter& parameter : parameters_) parameter.load(weights.at(parameter.name_));
}

void ParameterGroup::hold() {
  if (holds_++ > 0) return;
  const Axis& fsdp = rank_.fsdp();
  std::vector<Request> gathers;
  for (Parameter& p : parameters_) {
    Tensor all = p.working_chunk_;
    if (fsdp.size() > 1) {
      all = rank_.empty(all.dtype(), p.chunk_shape_.with(0, fsdp.size() * p.chunk_shape_[0]));
      gathers.push_back(
          {CallKind::all_gather, {p.name_, "all_gather"}, fsdp.group, p.working_chunk_, all});
    }
    p.gathered_ = all.view(0, p.box_.extent);
  }
  if (!gathers.empty()) gathering_ = rank_.start({name_, "all_gather"}, std::move(gathers));
}

void ParameterGroup::await_weights() {
  if (gathering_) rank_.await(*gathering_);
  gathering_.reset();
}

void ParameterGroup::release() {
  if (--holds_ > 0) return;
  await_weights();  // else the optimizer could overwrite chunks that are still being read
  for (Parameter& parameter : parameters_) parameter.gathered_ = {};
}

void ParameterGroup::reduce_gradients() {
  await_gradients();
  const Axis& fsdp = rank_.fsdp();
  std::vector<Request> reductions;
  Reduced reduced;
  for (Parameter& p : parameters_) {
    if (!p.box_gradient_) continue;
    const Site site{p.name_, "reduce_scatter"};
    if (fsdp.size() > 1) {
      reductions.push_back(p.box_gradient_->reduce_scatter(site, fsdp));
      reduced.chunks.emplace_back(&p, reductions.back().output);
    } else {
      p.chunk_gradient_.value().add({p.name_, "accumulate"}, p.box_gradient_->running(site));
    }
    p.box_gradient_.reset();
  }
  if (reductions.empty()) return;
  reduced.in_flight = rank_.start({name_, "reduce_scatter"}, std::move(reductions));
  reducing_ = std::move(reduced);
}

void ParameterGroup::await_gradients() {
  if (!reducing_) return;
  rank_.await(reducing_->in_flight);
  for (const auto& [p, chunk] : reducing_->chunks) {
    p->chunk_gradient_.value().add({p->name_, "accumulate"}, chunk);
  }
  reducing_.reset();
}

}  // namespace parity
