#pragma once

#include "parallel/rank.h"
#include "parallel/sequence/positions.h"

// Copies along dimension 1 of a tensor [rows, positions, ...]. Collectives work along dimension 0,
// so a "stack" [parts · rows, positions / parts, ...] holds the ranks' parts one after another.
namespace parity {

Tensor slice(Rank& rank, const Site& site, const Tensor& x, Range range);
Tensor concatenate(Rank& rank, const Site& site, const std::vector<Tensor>& parts);

// `parts` are of one size, and together hold each position of x once.
Tensor stack(Rank& rank, const Site& site, const Tensor& x, const std::vector<Positions>& parts);
Tensor unstack(Rank& rank, const Site& site, const Tensor& stacked,
               const std::vector<Positions>& parts);

// A view of one part of a stack.
Tensor part_of(const Tensor& stacked, Index part, Index parts);

// Room for the stack of `parts` tensors like this one.
Tensor empty_stack(Rank& rank, const Tensor& part, int parts);

// Several vectors for each token: [rows, positions, slots, width].
Tensor in_slots(Rank& rank, const Site& site, const std::vector<Tensor>& vectors);
Tensor slot_of(Rank& rank, const Site& site, const Tensor& x, Index slot);

}  // namespace parity
