#pragma once

#include "core/thread_pool.h"
#include "scenarios/seed.h"

// Clipping and AdamW, in the master dtype of the working precision `dtype`.
namespace parity::reference {

struct State {
  int step = 0;  // updates made so far
  NamedArrays weights;
  NamedArrays exp_avg;
  NamedArrays exp_avg_sq;
};

State initial_state(const Weights& weights);

double gradient_norm(const NamedArrays& gradients, Precision precision);

// The factor by which gradients of this norm are scaled: 1 where nothing is clipped.
double clip_factor(double norm, const TrainingConfig& training);

State update(State state, const NamedArrays& gradients, const TrainingConfig& training,
             Precision precision, ThreadPool& pool);

}  // namespace parity::reference
