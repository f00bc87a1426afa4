#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/box.h"

namespace parity {

// What a recorded tensor is, in the order in which a step produces them.
enum class Kind : std::uint8_t {
  start_weight,
  start_exp_avg,
  start_exp_avg_sq,
  activation,
  activation_gradient,
  gradient,  // after reduction, before clipping
  weight,
  exp_avg,
  exp_avg_sq,
  validation_activation,
};
inline constexpr std::array<std::string_view, 10> kKindNames{
    "start_weight", "start_exp_avg", "start_exp_avg_sq", "activation", "activation_gradient",
    "gradient",     "weight",        "exp_avg",          "exp_avg_sq", "validation_activation"};

inline std::string_view name_of(Kind kind) { return kKindNames.at(static_cast<int>(kind)); }

// Weights and optimizer state, as a step finds them and as it leaves them.
inline constexpr std::array kStartState{Kind::start_weight, Kind::start_exp_avg,
                                        Kind::start_exp_avg_sq};
inline constexpr std::array kEndState{Kind::weight, Kind::exp_avg, Kind::exp_avg_sq};

// A frozen weight has no optimizer state.
inline std::span<const Kind> state_of(const std::array<Kind, 3>& kinds, bool frozen) {
  return std::span(kinds).first(frozen ? 1 : kinds.size());
}

constexpr bool is_state(Kind kind) {
  return kind <= Kind::start_exp_avg_sq || (kind >= Kind::weight && kind <= Kind::exp_avg_sq);
}

// Names one global tensor of a run.
struct TensorKey {
  int step = 0;
  Kind kind = Kind::weight;
  std::string name;
  int occurrence = 0;  // which validation batch; or 1 for an activation that was recomputed

  friend auto operator<=>(const TensorKey&, const TensorKey&) = default;
};

// What one rank holds of a global tensor. Pieces with equal boxes and terms are replicas.
struct Piece {
  TensorKey key;
  int place = 0;  // of its block in the forward pass
  int rank = 0;
  Box box;
  int term = 0;  // the tensor is the sum of `terms` terms
  int terms = 1;
};

}  // namespace parity
