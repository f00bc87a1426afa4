#include "parallel/stage.h"

#include "parallel/model/llama.h"

namespace parity {

Stage::Stage(Rank& rank, const Workload& workload, int index, int stages, Observer& observer)
    : rank_(rank), observer_(observer) {
  const Range places = llama::blocks_of_stage(workload.model, index, stages);
  first_place_ = static_cast<int>(places.begin);
  if (index > 0) previous_ = llama::make_block(rank, workload, places.begin - 1);
  for (Index place = places.begin; place < places.end(); ++place) {
    blocks_.push_back(llama::make_block(rank, workload, place));
  }
}

Tensor Stage::empty_input(Range rows) const {
  return rank_.empty(previous_->output_dtype(), previous_->output_box(rows).extent);
}

Tensor Stage::empty_output_gradient(Range rows) const {
  return rank_.empty(blocks_.back()->output_dtype(), blocks_.back()->output_box(rows).extent);
}

// Calls use(i) for each block with its weights gathered, while the next block's are on their way.
void Stage::with_weights(Order order, const std::function<void(int)>& use) {
  const int count = static_cast<int>(blocks_.size());
  const auto at = [&](int turn) { return order == Order::forward ? turn : count - 1 - turn; };
  blocks_[at(0)]->parameters().hold();
  for (int turn = 0; turn < count; ++turn) {
    ParameterGroup& parameters = blocks_[at(turn)]->parameters();
    parameters.await_weights();
    if (turn + 1 < count) blocks_[at(turn + 1)]->parameters().hold();
    use(at(turn));
    parameters.release();
  }
}

void Stage::show(Kind kind, int occurrence, int i, Range rows, const Tensor& tensor) {
  const Block& block = *blocks_[i];
  observer_.tensor({{rank_.step(), kind, block.name(), occurrence},
                    first_place_ + i,
                    rank_.index(),
                    block.output_box(rows)},
                   tensor);
}

Tensor Stage::forward(Tensor x, const Microbatch& microbatch, const Pass& pass) {
  const Kind kind = pass.trains() ? Kind::activation : Kind::validation_activation;
  with_weights(Order::forward, [&](int i) {
    std::any saved;
    x = blocks_[i]->forward(x, microbatch, saved);
    show(kind, pass.validation_batch.value_or(0), i, microbatch.rows, x);
    if (pass.trains()) saved_[microbatch.rows.begin].push_back(std::move(saved));
  });
  return x;
}

Tensor Stage::block_input_gradient(int i, const Tensor& dy, const Microbatch& microbatch) {
  show(Kind::activation_gradient, 0, i, microbatch.rows, dy);
  return blocks_[i]->input_gradient(dy, saved_.at(microbatch.rows.begin)[i]);
}

void Stage::block_weight_gradient(int i, const Microbatch& microbatch) {
  std::vector<std::any>& saved = saved_.at(microbatch.rows.begin);
  blocks_[i]->weight_gradient(saved[i]);
  saved.pop_back();
  if (saved.empty()) saved_.erase(microbatch.rows.begin);
  if (!unsharded_) blocks_[i]->parameters().reduce_gradients();
}

Tensor Stage::input_gradient(Tensor dy, const Microbatch& microbatch) {
  with_weights(Order::backward, [&](int i) { dy = block_input_gradient(i, dy, microbatch); });
  return dy;
}

void Stage::weight_gradient(const Microbatch& microbatch) {
  for (int i = static_cast<int>(blocks_.size()) - 1; i >= 0; --i) {
    block_weight_gradient(i, microbatch);
  }
}

Tensor Stage::backward(Tensor dy, const Microbatch& microbatch) {
  with_weights(Order::backward, [&](int i) {
    dy = block_input_gradient(i, dy, microbatch);
    block_weight_gradient(i, microbatch);
  });
  return dy;
}

void Stage::unshard() {
  unsharded_ = true;
  for (const auto& block : blocks_) block->parameters().hold();
}

void Stage::reshard() {
  unsharded_ = false;
  for (const auto& block : blocks_) block->parameters().release();
}

void Stage::reduce_gradients() {
  for (const auto& block : blocks_) block->parameters().reduce_gradients();
}

}  // namespace parity
