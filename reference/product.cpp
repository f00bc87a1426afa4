#include "reference/product.h"

#include <algorithm>
#include <cstring>

// An element is a sum of chains of kChain fused multiply-adds, however the work is cut up.
namespace parity::reference {
namespace {

constexpr Index kChain = 256;
constexpr Index kTaskRows = 264;
constexpr Index kTaskColumns = 512;
constexpr Index kStripRows = 6;  // of two registers each, which leaves four of sixteen free

template <class S>
constexpr Index kNarrow = 32 / sizeof(S);

// With longer strides than this, a factor's lines evict each other from the first cache.
constexpr Index kShortStrideBytes = 768;

template <class S>
bool is_compact(View<const S> x) {
  return std::max(x.down, x.along) * Index{sizeof(S)} <= kShortStrideBytes;
}

// c [Rows, Across registers] stays in registers of any width for the whole sum.
template <int Bytes, int Rows, int Across, class S>
[[gnu::always_inline]] inline void tile(const View<const S>& a, const View<const S>& b,
                                        const View<S>& c, Into into) {
  using Lanes [[gnu::vector_size(Bytes)]] = S;
  using InMemory [[gnu::vector_size(Bytes), gnu::aligned(sizeof(S)), gnu::may_alias]] = S;
  Lanes sums[Rows][Across] = {};
  for (int i = 0; i < Rows; ++i) __builtin_prefetch(c.at(i, 0), 1);
  const S* left = a.data;
  const S* b_row = b.data;
#pragma GCC unroll 4
  for (Index k = a.columns; k > 0; --k, left += a.along, b_row += b.down) {
    Lanes right[Across];
    for (int j = 0; j < Across; ++j) right[j] = reinterpret_cast<const InMemory*>(b_row)[j];
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 2
      for (int j = 0; j < Across; ++j) sums[i][j] += left[i * a.down] * right[j];
    }
  }
  const View<S> out = c;
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
    auto* const row = reinterpret_cast<InMemory*>(out.data + i * out.down);
#pragma GCC unroll 2
    for (int j = 0; j < Across; ++j) row[j] = into == Into::add ? row[j] + sums[i][j] : sums[i][j];
  }
}

#ifdef __x86_64__
bool has_wide_registers() { return __builtin_cpu_supports("avx512f"); }
#define PARITY_WITH_WIDE_REGISTERS gnu::target("avx512f")
#else
bool has_wide_registers() { return false; }
#define PARITY_WITH_WIDE_REGISTERS
#endif

// Width counts registers of 32 bytes: one, two, or four that are held as two wide ones.
template <int Rows, int Width, class S>
[[gnu::noinline]] void strip(const View<const S>& a, const View<const S>& b, const View<S>& c,
                             Into into) {
  tile<32, Rows, Width>(a, b, c, into);
}

template <int Rows, int Width, class S>
  requires(Width == 4)
[[PARITY_WITH_WIDE_REGISTERS]] void strip(const View<const S>& a, const View<const S>& b,
                                          const View<S>& c, Into into) {
  tile<64, Rows, 2>(a, b, c, into);
}

// `a` is the first strip of its matrix, and the next lies `next` elements further.
template <int Width, class S>
void multiply_panel(View<const S> a, Index next, View<const S> b, View<S> c, Into into) {
  for (; c.rows >= kStripRows; a.data += next, c.data += kStripRows * c.down, c.rows -= kStripRows)
    strip<kStripRows, Width>(a, b, c, into);
  for (; c.rows >= 4; a.data += 4 * a.down, c.data += 4 * c.down, c.rows -= 4)
    strip<4, Width>(a, b, c, into);
  for (; c.rows > 0; a.data += a.down, c.data += c.down, --c.rows) strip<1, Width>(a, b, c, into);
}

// The same where c is narrower than b.
template <class S>
void multiply_edge(View<const S> a, Index next, View<const S> b, View<S> c, Into into) {
  S room[kTaskRows * 2 * kNarrow<S>];
  const View<S> whole{room, c.rows, b.columns, b.columns, 1};
  (b.columns == kNarrow<S> ? multiply_panel<1, S> : multiply_panel<2, S>)(a, next, b, whole,
                                                                          Into::replace);
  for (Index i = 0; i < c.rows; ++i) {
    for (Index j = 0; j < c.columns; ++j)
      *c.at(i, j) = (into == Into::add ? *c.at(i, j) : 0) + *whole.at(i, j);
  }
}

// Copies b to `room`, as contiguous rows that zeros fill up to `width`.
template <class S>
View<const S> packed_panel(View<const S> b, Index width, S* room) {
  namespace simd = Eigen::internal;
  using Packet = simd::packet_traits<S>::type;
  constexpr Index kSide = simd::packet_traits<S>::size;
  if (b.columns < width) std::fill_n(room, b.rows * width, S{0});
  const Index whole_rows = b.rows / kSide * kSide;
  const Index whole_columns = b.columns / kSide * kSide;
  for (Index k = 0; k < whole_rows; k += kSide) {
    for (Index j = 0; j < whole_columns; j += kSide) {
      simd::PacketBlock<Packet, kSide> square;
      const Index stride = b.along == 1 ? b.down : b.along;
      for (Index i = 0; i < kSide; ++i)
        square.packet[i] = simd::ploadu<Packet>(b.at(k, j) + i * stride);
      if (b.along != 1) simd::ptranspose(square);
      for (Index i = 0; i < kSide; ++i) simd::pstoreu(room + (k + i) * width + j, square.packet[i]);
    }
  }
  for (Index k = whole_columns == b.columns ? whole_rows : 0; k < b.rows; ++k) {
    for (Index j = k < whole_rows ? whole_columns : 0; j < b.columns; ++j)
      room[k * width + j] = *b.at(k, j);
  }
  return {room, b.rows, width, width, 1};
}

// Copies a matrix whose columns are contiguous to `room`, strip by strip, and gives the first.
template <class S>
View<const S> packed_strips(View<const S> a, S* room) {
  const Index whole_rows = a.rows / kStripRows * kStripRows;
  for (Index k = 0; k < a.columns; ++k) {
    S* out = room + k * kStripRows;
    for (Index i = 0; i < whole_rows; i += kStripRows, out += kStripRows * a.columns)
      std::memcpy(out, a.at(i, k), kStripRows * sizeof(S));
    for (Index i = whole_rows; i < a.rows; ++i) *out++ = *a.at(i, k);
  }
  return {room, kStripRows, a.columns, 1, kStripRows};
}

// One chain for each element.
template <class S>
void multiply_slice(View<const S> a, View<const S> b, View<S> c, Into into) {
  Index next = kStripRows * a.down;
  Eigen::Matrix<S, Eigen::Dynamic, 1> strips;
  if (a.along != 1 && !is_compact(a)) {
    strips.resize((a.rows + kStripRows) * a.columns);
    next = kStripRows * a.columns;
    a = packed_strips(a, strips.data());
  }
  alignas(64) S room[kChain * 4 * kNarrow<S>];
  for (Index j = 0; j < c.columns;) {
    const Index left = c.columns - j;
    const bool is_wide = left >= 4 * kNarrow<S> && has_wide_registers();
    const Index width = kNarrow<S> * (is_wide ? 4 : std::min<Index>(2, ceil_div(left, kNarrow<S>)));
    const Index columns = std::min(width, left);
    View<const S> panel = b.block(0, j, b.rows, columns);
    if (b.along != 1 || !is_compact(b) || columns < width) panel = packed_panel(panel, width, room);
    const auto run = columns < width      ? multiply_edge<S>
                     : is_wide            ? multiply_panel<4, S>
                     : width > kNarrow<S> ? multiply_panel<2, S>
                                          : multiply_panel<1, S>;
    run(a, next, panel, c.block(0, j, c.rows, columns), into);
    j += columns;
  }
}

}  // namespace

template <class S>
void multiply(View<const S> a, View<const S> b, View<S> c, Into into, ThreadPool* pool) {
  const Index across = ceil_div(c.columns, kTaskColumns);
  const auto task = [&](Index n) {
    const Index row = n / across * kTaskRows;
    const Index column = n % across * kTaskColumns;
    const Index height = std::min(kTaskRows, c.rows - row);
    const Index width = std::min(kTaskColumns, c.columns - column);
    for (Index k = 0; k == 0 || k < a.columns; k += kChain) {
      const Index depth = std::min(kChain, a.columns - k);
      multiply_slice(a.block(row, k, height, depth), b.block(k, column, depth, width),
                     c.block(row, column, height, width), k == 0 ? into : Into::add);
    }
  };
  const Index tasks = ceil_div(c.rows, kTaskRows) * across;
  if (pool != nullptr && tasks > 1) return pool->for_each(tasks, task);
  for (Index n = 0; n < tasks; ++n) task(n);
}

template void multiply(View<const float>, View<const float>, View<float>, Into, ThreadPool*);
template void multiply(View<const double>, View<const double>, View<double>, Into, ThreadPool*);

}  // namespace parity::reference
