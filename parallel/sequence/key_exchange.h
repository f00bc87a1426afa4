#pragma once

#include "parallel/rank.h"
#include "parallel/sequence/positions.h"

namespace parity {

// Both [rows, positions, heads, d].
struct KeyValues {
  Tensor k, v;
};

// Context parallelism: a rank's queries stay where they are, and the keys of the whole row come to
// them, in one set or in several.
class KeyExchange {
 public:
  using Attend = std::function<void(const KeyValues&, const Positions&)>;
  using Differentiate = std::function<KeyValues(const KeyValues&, const Positions&)>;

  static std::unique_ptr<KeyExchange> make(CpMethod method, Rank& rank, const Axis& cp,
                                           Index length);

  virtual ~KeyExchange() = default;

  virtual void forward(std::string_view module, const KeyValues& own, const Attend& attend) = 0;

  // Gives the gradient of this rank's keys and values, from the queries of all the ranks. Both
  // it and what `differentiate` gives are partials (parallel/sum.h).
  virtual KeyValues backward(std::string_view module, const KeyValues& own,
                             const Differentiate& differentiate) = 0;
};

}  // namespace parity
