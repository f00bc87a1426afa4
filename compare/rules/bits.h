#pragma once

#include "compare/assembly.h"

namespace parity {

// The value of a tensor that has no noise.
struct Bits {
  Check check = Check::state;
  std::uint64_t hash = 0;           // of the whole
  std::string origin;               // completes "it is not ...": "the seed's"
  std::vector<StoredPiece> pieces;  // if a run gave it
};

// Whether the same ranks hold the same boxes and terms.
bool are_cut_alike(const std::vector<StoredPiece>& a, const std::vector<StoredPiece>& b);

// Rank by rank where the tensor is cut as the expected one is, and else as a whole.
bool judge_bits(StepRecord& record, const TensorSpec& spec, const Bits& bits, Judgement& judgement);

}  // namespace parity
