#pragma once

#include "core/precision.h"

// The limits that depend on the precision. docs/verdicts.md explains each.
namespace parity {

struct Limits {
  double tensor;  // these two in units of the noise
  double row;
  double assumed_noise;  // between two runs: about twice what one step of a small Llama has
  double loss;           // these two between two runs, in their first steps
  double grad_norm;
  double jitter;  // how far a weight is moved, to stand in for another order of sums
};

inline const Limits& limits_of(Precision precision) {
  static constexpr std::array<Limits, kPrecisionNames.size()> kLimits{{
      {32, 128, 0x1p-48, 1e-9, 1e-9, 0x1p-52},  // fp64
      {32, 128, 0x1p-19, 1e-5, 1e-4, 0x1p-23},  // fp32
      {4, 16, 0.005, 5e-4, 0.025, 0x1p-12},  // tf32, whose factors may be cut off and not rounded
      {4, 16, 0.0025, 1.25e-4, 0.0125, 0x1p-12},  // fp16
      {4, 16, 0.02, 1e-3, 0.1, 0x1p-9},           // bf16
  }};
  return kLimits.at(static_cast<int>(precision));
}

// With more noise than this, a bug could hide in it.
inline constexpr double kMostNoise = 0.05;

// The relative error allowed anywhere in an fp64 run.
inline constexpr double kFp64Limit = 1e-11;

}  // namespace parity
