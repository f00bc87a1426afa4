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

// A task's sums stay in the L1 cache through all the chunks, one panel at a time.
template <class T>
void exact_matmul(const kernel::Matmul& k, Index chunk, ThreadPool& pool) {
  using R = Real<T>;
  constexpr Index kRows = 48;
  const Strided<const T> a = operand<T>(k.a, k.transpose_a);
  const Strided<const T> b = operand<T>(k.b, k.transpose_b);
  const limbs::View out = limbs_in(k.out);
  const Index depth = k.k();

  for_spans(pool, k.m(), kRows, [&](Index row, Index end) {
    const Index m = end - row;
    const Scratch<R> left(m, depth);
    copy_matrix(a.from(row, 0), left, m, depth);
    if (!k.accumulate) std::fill_n(out.at(row * k.n()), m * k.out.columns(), 0.0);
    const Scratch<R> panel(depth, kPanel<R>);
    const Scratch<R> terms(m, kPanel<R>);
    for (Index column = 0; column < k.n(); column += kPanel<R>) {
      const Index columns = std::min(kPanel<R>, k.n() - column);
      pack(b.from(0, column), panel, depth, columns, kPanel<R>);
      LimbLanes<R> sums[2 * kRows];
      for (Index first = 0; first < depth;) {
        const Index length = std::min(kSliceDepth, chunk - first % chunk);
        multiply(left.from(0, first), panel.from(first, 0), terms, m, kPanel<R>, length,
                 Write::replace);
        for (Index i = 0; i < 2 * m; ++i) sums[i].add(load(terms.data + i * kLanes<R>));
        first += length;
      }
      for (Index i = 0; i < m; ++i) {
        double* const high = out.data + (row + i) * k.out.columns() + column;
        for_vectors<R>(0, columns, [&](Index j, Index n) {
          sums[2 * i + j / kLanes<R>].add_to(high + j, out.width, n);
        });
      }
    }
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
