#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <type_traits>

#include "core/any_device.h"

// exp and log from operations that IEEE 754 fixes, so that every device gives the same bits.
namespace parity::elementary {

// What exp() needs of the type that it computes in. The CPU has vectors in this one's place.
template <class R>
struct OneLane {
  using Real = R;
  using Bits = std::conditional_t<sizeof(R) == 8, std::uint64_t, std::uint32_t>;

  PARITY_ON_ANY_DEVICE static R all(R x) { return x; }
  PARITY_ON_ANY_DEVICE static R fma(R a, R b, R c) { return std::fma(a, b, c); }
};

template <int N>
inline constexpr double kFactorial = N * kFactorial<N - 1>;
template <>
inline constexpr double kFactorial<0> = 1;

// Σ r^(i − From) / i! for i from From to To
template <class Lanes, int From, int To, class V>
[[gnu::always_inline]] PARITY_ON_ANY_DEVICE inline V exp_series(V r) {
  constexpr auto kTerm = static_cast<Lanes::Real>(1 / kFactorial<From>);
  if constexpr (From == To) {
    return Lanes::all(kTerm);
  } else {
    return Lanes::fma(exp_series<Lanes, From + 1, To>(r), r, Lanes::all(kTerm));
  }
}

// exp(x) = 2ⁿ exp(r) with |r| ≤ ½ ln 2. NaN stays NaN. Results below the smallest normal number
// are 0, and those within a factor of 2 of overflow are infinite.
template <class Lanes, class V>
[[gnu::always_inline]] PARITY_ON_ANY_DEVICE inline V exp_in(V x) {
  using R = Lanes::Real;
  constexpr bool kDouble = std::is_same_v<R, double>;
  constexpr int kDegree = kDouble ? 13 : 7;
  constexpr int kFractionBits = kDouble ? 52 : 23;
  constexpr R kLimit = kDouble ? 708 : 87;
  constexpr R kRounder = kDouble ? 0x1.8p52 + 1023 : 0x1.8p23 + 127;  // leaves n + bias at the end
  constexpr R kLog2E = std::numbers::log2e_v<R>;
  constexpr R kLn2 = std::numbers::ln2_v<R>;
  constexpr R kLn2Rest = kDouble ? 2.3190468138462996e-17 : std::numbers::ln2 - kLn2;

  const V shifted = Lanes::fma(x, Lanes::all(kLog2E), Lanes::all(kRounder));
  const V n = shifted - kRounder;
  const V r = Lanes::fma(n, Lanes::all(-kLn2Rest), Lanes::fma(n, Lanes::all(-kLn2), x));
  typename Lanes::Bits bits{};
  std::memcpy(&bits, &shifted, sizeof bits);
  bits <<= kFractionBits;
  V power{};
  std::memcpy(&power, &bits, sizeof power);
  const V result = x < -kLimit ? V{} : exp_series<Lanes, 0, kDegree>(r) * power;
  return x > kLimit + 1 ? Lanes::all(static_cast<R>(HUGE_VAL)) : result;
}

template <class R>
PARITY_ON_ANY_DEVICE R exp(R x) {
  return exp_in<OneLane<R>>(x);
}

// Σ z^(i − From) / (2i + 1) for i from From to To
template <int From, int To>
PARITY_ON_ANY_DEVICE double log_series(double z) {
  constexpr double kTerm = 1.0 / (2 * From + 1);
  if constexpr (From == To) {
    return kTerm;
  } else {
    return std::fma(log_series<From + 1, To>(z), z, kTerm);
  }
}

// log(2ⁿ m) = n ln 2 + 2 artanh(s), with √½ ≤ m < √2 and s = (m − 1) / (m + 1)
template <class R>
PARITY_ON_ANY_DEVICE R log(R x) {
  constexpr int kTerms = sizeof(R) == 8 ? 10 : 5;
  constexpr double kLn2 = std::numbers::ln2;
  constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
  if (x == 0) return static_cast<R>(-HUGE_VAL);
  if (x < 0) return static_cast<R>(NAN);
  if (!std::isfinite(x)) return x;
  int n = 0;
  double m = std::frexp(static_cast<double>(x), &n);
  if (m < kRootOfHalf) {
    m *= 2;
    --n;
  }
  const double s = (m - 1) / (m + 1);
  return static_cast<R>(
      std::fma(static_cast<double>(n), kLn2, 2 * s * log_series<0, kTerms>(s * s)));
}

}  // namespace parity::elementary
