#include <optional>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/limb_lanes.h"
#include "kernels/cpu/tiles.h"

namespace parity::cpu {
namespace {

// A task computes one block of the result, through slices of K whose panels fit the L1 cache.
constexpr Index kBlockRows = 132;
constexpr Index kBlockColumns = 256;
constexpr Index kSliceDepth = kernel::Matmul::kSlice;

template <class T>
Strided<const T> operand(const Tensor& tensor, bool transposed) {
  const Strided<const T> stored{data<T>(tensor), tensor.columns()};
  return transposed ? stored.transposed() : stored;
}

// sums [m, n] (+)= a · b, where the rows of `sums` have room for whole vectors.
template <class T>
void multiply_block(Strided<const T> a, Strided<const T> b, Strided<Real<T>> sums, Index m, Index n,
                    Index depth, Write write) {
  using R = Real<T>;
  alignas(64) R panel_memory[kSliceDepth * kPanel<R>];
  const Strided<R> panel{panel_memory, kPanel<R>};
  std::optional<Scratch<R>> widened;

  for (Index first = 0; first < depth; first += kSliceDepth, write = Write::add) {
    const Index k = std::min(kSliceDepth, depth - first);
    Strided<const R> left{};
    if constexpr (std::is_same_v<T, R>) {
      left = a.from(0, first);
    } else {
      left = widened.emplace(m, k);
      copy_matrix(a.from(0, first), *widened, m, k);
    }
    for (Index column = 0; column < n; column += kPanel<R>) {
      const Index columns = std::min(kPanel<R>, n - column);
      pack(b.from(first, column), panel, k, columns, in_whole_vectors<R>(columns));
      multiply(left, panel, sums.from(0, column), m, in_whole_vectors<R>(columns), k, write);
    }
  }
}

template <class T, class Out>
void matmul(const kernel::Matmul& k, ThreadPool& pool) {
  using R = Real<T>;
  const Strided<const T> a = operand<T>(k.a, k.transpose_a);
  const Strided<const T> b = operand<T>(k.b, k.transpose_b);
  const Strided<Out> out{data<Out>(k.out), k.n()};
  const Write write = k.accumulate ? Write::add : Write::replace;
  const Index across = ceil_div(k.n(), kBlockColumns);

  pool.for_each(ceil_div(k.m(), kBlockRows) * across, [&](Index task) {
    const Index row = task / across * kBlockRows;
    const Index column = task % across * kBlockColumns;
    const Index m = std::min(kBlockRows, k.m() - row);
    const Index n = std::min(kBlockColumns, k.n() - column);
    const Strided<Out> block = out.from(row, column);
    if constexpr (std::is_same_v<Out, R>) {
      if (n == in_whole_vectors<R>(n)) {
        return multiply_block(a.from(row, 0), b.from(0, column), block, m, n, k.k(), write);
      }
    }
    const Scratch<R> sums(m, in_whole_vectors<R>(n));
    if (k.accumulate) pack<Out, R>(block, sums, m, n, sums.row_stride);
    multiply_block(a.from(row, 0), b.from(0, column), sums, m, n, k.k(), write);
    copy_matrix<R, Out>(sums, block, m, n);
  });
}

constexpr Index kExactRows = 48;  // whose limbs, for one panel, stay in the L1 cache

// out [m, n] += a [m, depth] · b [depth, n], a term for each slice of each chunk
template <class T, class R = Real<T>>
void add_exact_block(Strided<const T> a, Strided<const T> b, limbs::View out, Index m, Index depth,
                     Index chunk) {
  const Scratch<R> left(m, depth);
  const Scratch<R> panel(depth, kPanel<R>);
  const Scratch<R> terms(m, kPanel<R>);
  copy_matrix(a, left, m, depth);
  for (Index column = 0; column < out.width; column += kPanel<R>) {
    const Index columns = std::min(kPanel<R>, out.width - column);
    pack(b.from(0, column), panel, depth, columns, kPanel<R>);
    LimbLanes<R> sums[2 * kExactRows];
    for (Index first = 0; first < depth;) {
      const Index length = std::min(kSliceDepth, chunk - first % chunk);
      multiply(left.from(0, first), panel.from(first, 0), terms, m, kPanel<R>, length,
               Write::replace);
      for (Index i = 0; i < 2 * m; ++i) sums[i].add(load(terms.data + i * kLanes<R>));
      first += length;
    }
    for (Index i = 0; i < m; ++i) {
      double* const high = out.data + i * limbs::kCount * out.width + column;
      for (Index j = 0; j < columns; j += kLanes<R>)
        sums[2 * i + j / kLanes<R>].add_to(high + j, out.width, std::min(kLanes<R>, columns - j));
    }
  }
}

template <class T>
void exact_matmul(const kernel::Matmul& k, Index chunk, ThreadPool& pool) {
  const Strided<const T> a = operand<T>(k.a, k.transpose_a);
  const Strided<const T> b = operand<T>(k.b, k.transpose_b);
  const limbs::View out = limbs_in(k.out);
  for_spans(pool, k.m(), kExactRows, [&](Index row, Index end) {
    const limbs::View block{out.at(row * out.width), out.width};
    if (!k.accumulate) std::fill_n(block.data, (end - row) * k.out.columns(), 0.0);
    add_exact_block(a.from(row, 0), b, block, end - row, k.k(), chunk);
  });
}

}  // namespace

void run(const kernel::Exact<kernel::Matmul>& k, ThreadPool& pool) {
  if (k.of.out.elements() == 0) return;
  with_type(k.of.a.dtype(), [&]<class T>(T /*type*/) { exact_matmul<T>(k.of, k.chunk, pool); });
}

void run(const kernel::Matmul& k, ThreadPool& pool) {
  if (k.k() == 0) return k.accumulate ? void() : run(kernel::Fill{k.out, 0}, pool);
  with_type(k.a.dtype(), [&]<class T>(T /*type*/) {
    if (k.out.dtype() == k.a.dtype()) return matmul<T, T>(k, pool);
    matmul<T, Real<T>>(k, pool);
  });
}

}  // namespace parity::cpu
