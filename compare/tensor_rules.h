#pragma once

#include "compare/assembly.h"

// The rules for one tensor. c is the candidate's, r the reference's in fp64, and p the reference's
// in the working precision: how far p is from r says how much round-off to expect. For an fp64
// candidate p is in fp32, and the noise is scaled down by the ratio of the two round-offs.
namespace parity {

// The relative error allowed anywhere in an fp64 run.
inline constexpr double kFp64Limit = 1e-11;

// The right value of a tensor, and the size of its round-off.
struct Target {
  TensorSpec spec;
  Dtype working = Dtype::fp32;
  Array exact;
  double noise = 0;               // n = max(‖p − r‖ / ‖r‖, u/2)
  std::vector<double> row_noise;  // max(‖pᵢ − rᵢ‖, its RMS over rows, n‖rᵢ‖)
  double scale_noise = 0;         // |⟨p, r⟩ / ⟨r, r⟩ − 1|
  bool is_lookup = false;         // the gradient of an embedding that is not tied
  std::string_view source = "the reference";
};

Target calibrate(TensorSpec spec, Dtype working, Array r, const Array& p);

// Where no second run can measure it.
Target assume_noise(TensorSpec spec, Dtype working, Array r, double noise);

// ‖c − r‖ / ‖r‖, and zero where both are zero.
double relative_error(std::span<const double> c, std::span<const double> r);

// ⟨c, r⟩ / ⟨r, r⟩
double scale_of(const Array& c, const Array& r);

// The whole tensor, then its zeros, then its worst row. Gives one finding at most.
void judge_tensor(const Assembled& c, const Target& target, Judgement& judgement);

// A mean over tokens, whose errors average out.
struct LossTarget {
  Dtype working = Dtype::fp32;
  double exact = 0;
  double token_noise = 0;  // n of the per-token losses
  Index tokens = 0;
};

void judge_loss(Metric metric, int step, double loss, const LossTarget& target,
                Judgement& judgement);

// The weights after the last step of an fp64 run, against the reference that ran freely. `drift`
// is how far round-off alone has moved that weight by then.
void judge_final_weight(const Assembled& c, const Array& r, double drift, Judgement& judgement);

}  // namespace parity
