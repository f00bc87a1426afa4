#pragma once

#include <string>
#include <vector>

#include "core/precision.h"
#include "core/thread_pool.h"
#include "reference/routing.h"
#include "scenarios/seed.h"

// The model on one device, as pure functions. 16 bits are emulated by rounding each operation's
// output.
namespace parity::reference {

// The last block's name. Its output is each token's loss.
inline constexpr const char* kTokenLosses = "token_losses";

struct BlockOutput {
  std::string name;
  Array value;     // [rows, positions, ...]
  Array gradient;  // empty after a forward pass alone, and before the first trained weight
};

struct Evaluation {
  double loss_sum = 0;
  Index loss_terms = 0;                  // the positions that the loss is a mean over
  std::vector<BlockOutput> blocks;       // in the order of the forward pass
  NamedArrays gradients;                 // of that mean, for the weights that are not frozen
  std::map<std::string, Routes> routes;  // by router
  double balancing_loss = 0;             // whose gradient is in those, too
};

// Block outputs take far more memory than the rest, and only a checked step needs them.
enum class Keep : std::uint8_t { totals, block_outputs };

// Changes a copy of a weight's elements from `first` on, before the model sees them.
using Disturbance = std::function<void(const std::string& name, Index first, std::span<double>)>;

struct Options {
  Precision precision = Precision::fp64;
  Keep keep = Keep::totals;
  Disturbance disturb;
  const NamedArrays* routes = nullptr;  // the experts that tokens are to go to, by router
  double tip = 0;                       // how close a choice has to be to go the other way
  double loss_scale = 1;                // stays in the gradients of the blocks' outputs
};

// A batch's rows are worked on in this many parts at once, each with gradients of its own.
// It depends on the workload alone, so threads change no bit.
Index parts_of(const Workload& workload);

// For validation, so with no dropout.
Evaluation forward(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                   const Options& options, ThreadPool& pool);

// `step` picks the dropout masks. Where exactly fp16 overflows depends on the order of sums, so
// this takes a smaller loss scale if it must.
Evaluation gradients(const Workload& workload, const NamedArrays& weights, const Batch& batch,
                     int step, const Options& options, ThreadPool& pool);

// Whether a gradient is not finite at that very loss scale.
bool overflows(const Workload& workload, const NamedArrays& weights, const Batch& batch, int step,
               const Options& options, ThreadPool& pool);

}  // namespace parity::reference
