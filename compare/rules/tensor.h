#pragma once

#include <cmath>

#include "compare/assembly.h"
#include "compare/rules/limits.h"

// The rules for one tensor. c is the candidate's, r the reference's in fp64, and p the reference's
// in the working precision: how far p is from r says how much round-off to expect. For an fp64
// candidate p is in fp32, and the noise is scaled down by the ratio of the two round-offs.
namespace parity {

// Of a tensor whose noise comes from jittered runs. Both are relative.
struct MeasuredLimits {
  double tensor = 0;
  double factor = HUGE_VAL;  // |s(c) − 1|, beyond what the error has along r by chance
};

// Where round-off was drawn several times: the RMS over the draws.
struct Pooled {
  double noise = 0;  // which may be more than the target's, since that stops at kMostNoise
  double bias = 0;
  double median_bias = 0;  // of the step's gradients
};

// The right value of a tensor, and the size of its round-off.
struct Target {
  TensorSpec spec;
  Precision precision = Precision::fp32;
  Array exact;
  double noise = 0;               // n = max(‖p − r‖ / ‖r‖, u/2)
  std::vector<double> row_noise;  // max(‖pᵢ − rᵢ‖, its RMS over rows, n‖rᵢ‖)
  double bias = 0;                // ⟨p, r⟩ / ⟨r, r⟩ − 1
  double alignment = 1.0 / 6;  // the RMS of bias / n over the step's tensors, where that is known
  double samples = HUGE_VAL;   // how many values round independently, if some repeat others
  std::string_view source = "the reference";

  // Relative errors that are allowed on top, where r comes from slightly other inputs than c.
  double slack = 0;
  std::optional<double> scatter;  // in a random direction only; set where the weights differ

  std::optional<MeasuredLimits> measured;  // in place of those that follow from the noise
  std::optional<Pooled> pooled;
};

Target calibrate(TensorSpec spec, Precision precision, Array r, const Array& p);

// Where no second run can measure it.
Target assume_noise(TensorSpec spec, Precision precision, Array r, double noise);

double median(std::vector<double> values);
double norm(std::span<const double> x);
double distance(std::span<const double> a, std::span<const double> b);

// ‖c − r‖ / ‖r‖, and zero where both are zero.
double relative_error(std::span<const double> c, std::span<const double> r);
double relative_error(double c, double r);

// ⟨c, r⟩ / ⟨r, r⟩
double scale_of(const Array& c, const Array& r);

// Noise that was measured on few samples may be low by chance, which may explain a small excess.
bool may_be_chance(const Measurement& measurement, double samples);

// The whole tensor, then its zeros and its worst row, then its bias. Gives one finding at most.
void judge_tensor(const Assembled& c, const Target& target, Judgement& judgement);

// A mean over tokens, whose errors average out.
struct LossTarget {
  Precision precision = Precision::fp32;
  double exact = 0;
  double token_noise = 0;  // n of the per-token losses
  double tokens = 0;
  double repeats = 1;  // how many tokens, on average, are alike and so round alike
  double bias = 0;     // the relative error of p's loss
};

void judge_loss(Metric metric, int step, double loss, const LossTarget& target,
                Judgement& judgement);

// A weight after the last step of an fp64 run, against the reference that ran freely. The noise is
// how far round-off alone has moved that weight by then.
void judge_final_weight(const Assembled& c, const Target& target, Judgement& judgement);

}  // namespace parity
