#pragma once

#include <map>
#include <set>

#include "compare/finding.h"

namespace parity {

// What was looked at, whether or not it was right.
struct Coverage {
  // The dtypes and shapes of one kind of tensor, or of the calls.
  struct Agreement {
    std::set<std::string> dtypes;
    Index checked = 0;
    Index wrong_dtype = 0;
    Index wrong_shape = 0;
  };

  // Keeps the worst share of a limit for the subject's block and step.
  void add_share(const Subject& subject, double share);

  std::vector<std::string> blocks;                      // in the order of the forward pass
  std::map<std::string, std::map<int, double>> shares;  // by block and step
  std::map<std::string, Agreement> agreement;           // by kind
};

// "model.layers.3" for anything in it, and "lm_head" for "lm_head.weight".
std::string block_of(std::string_view tensor);

}  // namespace parity
