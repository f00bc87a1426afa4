#pragma once

#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#if defined(__FMA__)
#include <immintrin.h>
#endif

#include "kernels/dispatch.h"

// 256-bit vectors through the compiler's vector types. Multiply-adds are fused only where fma()
// says so, and exp() is our own, so the bits do not depend on the compiler or the C library.
namespace parity::cpu {

using F32x8 [[gnu::vector_size(32)]] = float;
using F64x4 [[gnu::vector_size(32)]] = double;
using I32x8 [[gnu::vector_size(32)]] = std::int32_t;
using U32x8 [[gnu::vector_size(32)]] = std::uint32_t;
using U64x4 [[gnu::vector_size(32)]] = std::uint64_t;
using U16x8 [[gnu::vector_size(16)]] = std::uint16_t;

inline F32x8 splat(float x) { return F32x8{x, x, x, x, x, x, x, x}; }
inline F64x4 splat(double x) { return F64x4{x, x, x, x}; }

// The vector that values stored as T are computed in.
template <class T>
using Vec = decltype(splat(Real<T>{}));
template <class T>
inline constexpr Index kLanes = 32 / sizeof(Real<T>);

template <class V>
using Lane = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
concept Vector = std::is_same_v<V, F32x8> || std::is_same_v<V, F64x4>;

#if defined(__FMA__)
inline F32x8 fma(F32x8 a, F32x8 b, F32x8 c) { return _mm256_fmadd_ps(a, b, c); }
inline F64x4 fma(F64x4 a, F64x4 b, F64x4 c) { return _mm256_fmadd_pd(a, b, c); }
#else
template <Vector V>
V fma(V a, V b, V c) {
  for (Index i = 0; i < kLanes<Lane<V>>; ++i) c[i] = std::fma(a[i], b[i], c[i]);
  return c;
}
#endif

template <Vector V>
V sqrt(V x) {
  for (Index i = 0; i < kLanes<Lane<V>>; ++i) x[i] = std::sqrt(x[i]);
  return x;
}

// NaN wins.
template <class V>
V max(V a, V b) {
  return (a < b || b != b) ? b : a;  // NOLINT(misc-redundant-expression)
}

inline float sum_lanes(F32x8 v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}
inline double sum_lanes(F64x4 v) { return (v[0] + v[2]) + (v[1] + v[3]); }

template <Vector V>
V lane_numbers() {
  V numbers{};
  for (Index i = 0; i < kLanes<Lane<V>>; ++i) numbers[i] = static_cast<Lane<V>>(i);
  return numbers;
}

// The first `count` lanes of v, and `rest` in the others.
template <Vector V>
V first_lanes(V v, Index count, Lane<V> rest) {
  if (count == kLanes<Lane<V>>) return v;
  return lane_numbers<V>() < static_cast<Lane<V>>(count) ? v : splat(rest);
}

// Lanes past `count` are zero.
template <class T>
[[gnu::always_inline]] inline Vec<T> load(const T* from, Index count = kLanes<T>) {
  if constexpr (std::is_same_v<T, Bf16>) {
    U16x8 bits{};
    std::memcpy(&bits, from, count * sizeof(T));
    return reinterpret_cast<F32x8>(__builtin_convertvector(bits, U32x8) << 16);
  } else {
    Vec<T> v{};
    std::memcpy(&v, from, count * sizeof(T));
    return v;
  }
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, Vec<T> v, Index count = kLanes<T>) {
  if constexpr (std::is_same_v<T, Bf16>) {  // as Bf16's constructor rounds
    const auto wide = reinterpret_cast<U32x8>(v);
    const auto is_nan = v != v;  // NOLINT(misc-redundant-expression)
    const U32x8 rounded = is_nan ? wide | 0x400000U : wide + 0x7FFFU + ((wide >> 16) & 1U);
    const U16x8 bits = __builtin_convertvector(rounded >> 16, U16x8);
    std::memcpy(static_cast<void*>(to), &bits, count * sizeof(T));
  } else {
    std::memcpy(to, &v, count * sizeof(T));
  }
}

// Calls body(i, count) for each vector of [begin, end); only the last may be short.
template <class T, class Body>
[[gnu::flatten]] void for_vectors(Index begin, Index end, Body body) {
  Index i = begin;
  for (; i + kLanes<T> <= end; i += kLanes<T>) body(i, kLanes<T>);
  if (i < end) body(i, (end - i) % kLanes<T>);
}

// exp(x) = 2ⁿ exp(r) with |r| ≤ ½ ln 2, by Taylor's series. NaN stays NaN. Results below the
// smallest normal number are 0, and those within a factor of 2 of overflow are infinite.
template <Vector V>
[[gnu::always_inline]] inline V exp(V x) {
  using R = Lane<V>;
  constexpr bool kDouble = std::is_same_v<R, double>;
  using Bits = std::conditional_t<kDouble, U64x4, U32x8>;
  constexpr int kDegree = kDouble ? 13 : 7;
  constexpr int kFractionBits = kDouble ? 52 : 23;
  constexpr R kLimit = kDouble ? 708 : 87;
  constexpr R kRounder = kDouble ? 0x1.8p52 + 1023 : 0x1.8p23 + 127;  // leaves n + bias at the end
  constexpr R kLn2 = std::numbers::ln2_v<R>;
  constexpr R kLn2Rest = kDouble ? 2.3190468138462996e-17 : std::numbers::ln2 - kLn2;
  constexpr auto kInverseFactorials = [] {
    std::array<R, kDegree + 1> terms{1};
    double factorial = 1;
    for (int i = 1; i <= kDegree; ++i) terms[i] = static_cast<R>(1 / (factorial *= i));
    return terms;
  }();

  const V shifted = fma(x, splat(std::numbers::log2e_v<R>), splat(kRounder));
  const V n = shifted - kRounder;
  const V r = fma(n, splat(-kLn2Rest), fma(n, splat(-kLn2), x));
  V series = splat(kInverseFactorials[kDegree]);
#pragma GCC unroll 16
  for (int i = kDegree - 1; i >= 0; --i) series = fma(series, r, splat(kInverseFactorials[i]));
  const V power = reinterpret_cast<V>(reinterpret_cast<Bits>(shifted) << kFractionBits);
  const V result = x < -kLimit ? V{} : series * power;
  return x > kLimit + 1 ? splat(static_cast<R>(HUGE_VAL)) : result;
}

// to[j][i] = from[i][j] for a square of one vector's width.
template <class T>
[[gnu::always_inline]] inline void transpose_square(const T* from, Index from_stride, Real<T>* to,
                                                    Index to_stride) {
  constexpr Index kHalf = kLanes<T> / 2;
  Vec<T> rows[kLanes<T>];
  for (Index i = 0; i < kLanes<T>; ++i) rows[i] = load(from + i * from_stride);
  // Each round interleaves row i with row i + half; log₂(lanes) rounds make a transpose.
#pragma GCC unroll 3
  for (Index round = 1; round < kLanes<T>; round *= 2) {
    Vec<T> next[kLanes<T>];
    for (Index i = 0; i < kHalf; ++i) {
      const Vec<T> a = rows[i];
      const Vec<T> b = rows[i + kHalf];
      if constexpr (kHalf == 4) {
        next[2 * i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        next[2 * i + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
      } else {
        next[2 * i] = __builtin_shufflevector(a, b, 0, 4, 1, 5);
        next[2 * i + 1] = __builtin_shufflevector(a, b, 2, 6, 3, 7);
      }
    }
    for (Index i = 0; i < kLanes<T>; ++i) rows[i] = next[i];
  }
  for (Index i = 0; i < kLanes<T>; ++i) store(to + i * to_stride, rows[i]);
}

}  // namespace parity::cpu
