#include "kernels/cpu/kernels.h"
#include "kernels/cpu/limb_lanes.h"
#include "kernels/cpu/tiles.h"

namespace parity::cpu {
namespace {

// A task computes one block of the result, through slices of K whose panels fit the L2 cache.
// No element's bits depend on the blocks.
constexpr Index kBlockRows = 528;
constexpr Index kBlockColumns = 256;
constexpr Index kStripRows = kMostTileRows;
constexpr Index kProductsPerTask = 1 << 21;
constexpr Index kSliceDepth = kernel::Matmul::kSlice;

template <class T>
Strided<const T> operand(const Tensor& tensor, bool transposed) {
  const Strided<const T> stored{data<T>(tensor), tensor.columns()};
  return transposed ? stored.transposed() : stored;
}

// Many rows that are further apart than this evict each other from the L1 cache.
constexpr Index kNearRowBytes = 768;
constexpr Index kNearRows = 264;  // so many rows that are no further apart fit the L2 cache

template <class T>
bool is_fit_to_read(Strided<const T> x) {
  return std::is_same_v<T, Real<T>> &&
         std::max(x.row_stride, x.column_stride) * Index{sizeof(T)} <= kNearRowBytes;
}

// Starts to bring x [rows, columns] from memory.
template <class T>
void fetch(Strided<const T> x, Index rows, Index columns) {
  if (x.column_stride != 1) {
    x = x.transposed();
    std::swap(rows, columns);
  }
  for (Index j = 0; j < columns; j += kCacheLine / Index{sizeof(T)}) {
    for (Index i = 0; i < rows; ++i) __builtin_prefetch(&x(i, j), /*rw=*/0, /*locality=*/2);
  }
}

// The first `rows` of a [m, k], in the arithmetic type. Of those that need a copy, there are at
// most kStripRows.
template <class T, class R = Real<T>>
Strided<const R> left_strip(Strided<const T> a, Index m, Index k, Index rows, R* room) {
  if constexpr (std::is_same_v<T, R>) {
    if (a.column_stride == 1 || is_fit_to_read(a)) return a;
  }
  if (a.column_stride == 1) {
    copy_matrix(a, Strided<R>{room, k}, rows, k);
    return {room, k};
  }
  if (m < kStripRows) {
    copy_matrix(a.transposed(), Strided<R>{room, kStripRows}, k, rows);
  } else {  // whole vectors are quicker to copy than the strip alone
    for (Index i = 0; i < k; ++i) {
      for (Index j = 0; j < kStripRows; j += kLanes<T>)
        store(room + i * kStripRows + j, load(&a(j, i)));
    }
  }
  return {room, 1, kStripRows};
}

// The right factor's slice [k, n], as panels [k, width] one after another. Either way it is read
// along its rows in memory.
template <class T, class R = Real<T>>
void pack_panels(Strided<const T> b, Index k, Index n, Index width, R* panels) {
  const Index rows = b.column_stride == 1 ? 8 : k;
  for (Index row = 0; row < k; row += rows) {
    for (Index column = 0; column < n; column += width) {
      const Index columns = std::min(width, n - column);
      pack(b.from(row, column), Strided<R>{panels + column * k + row * width, width},
           std::min(rows, k - row), columns, in_whole_vectors<R>(columns));
    }
  }
}

// sums [m, n] (+)= a [m, k] · panels. A strip of a meets all the panels, and meanwhile a later
// strip comes from memory.
template <class T, class R = Real<T>>
void multiply_panels(Strided<const T> a, const R* panels, Strided<R> sums, Index m, Index n,
                     Index k, Write write, R* room) {
  const Index width = tile_vectors() * kLanes<R>;
  const Index height = is_fit_to_read(a) ? kNearRows : tile_rows();
  const Index ahead = ceil_div(k, ceil_div(n, width));  // the columns to fetch with each panel
  for (Index row = 0, rows = 0; row < m; row += rows) {
    rows = m - row <= std::max(height, kStripRows) ? m - row : height;
    const Strided<const R> strip = left_strip(a.from(row, 0), m - row, k, rows, room);
    Index fetched = row + 3 * rows <= m ? 0 : k;
    for (Index column = 0; column < n; column += width, fetched += ahead) {
      if (fetched < k) fetch(a.from(row + 2 * rows, fetched), rows, std::min(ahead, k - fetched));
      multiply(strip, {panels + column * k, width}, sums.from(row, column), rows,
               in_whole_vectors<R>(std::min(width, n - column)), k, write);
    }
  }
}

// sums [m, n] (+)= a · b, where the rows of `sums` have room for whole vectors.
template <class T, class R = Real<T>>
void multiply_block(Strided<const T> a, Strided<const T> b, Strided<R> sums, Index m, Index n,
                    Index depth, Write write) {
  const Index width = tile_vectors() * kLanes<R>;
  const Scratch<R> room(std::min(kSliceDepth, depth), n + width + kStripRows);
  for (Index first = 0; first < depth; first += kSliceDepth, write = Write::add) {
    const Index k = std::min(kSliceDepth, depth - first);
    if constexpr (std::is_same_v<T, R>) {
      if (is_fit_to_read(a) && m <= kNearRows && is_fit_to_read(b) && b.column_stride == 1 &&
          n == in_whole_vectors<R>(n)) {
        multiply(a.from(0, first), b.from(first, 0), sums, m, n, k, write);
        continue;
      }
    }
    pack_panels(b.from(first, 0), k, n, width, room.data);
    multiply_panels(a.from(0, first), room.data, sums, m, n, k, write, room.data + k * (n + width));
  }
}

// Equal blocks, and a whole number of them for each thread if the product is worth sharing.
// Whole strips leave no tile too low to fill the processor.
Index rows_per_block(const kernel::Matmul& k, int threads) {
  const Index share = k.m() * k.n() * k.k() >= threads * kProductsPerTask ? threads : 1;
  const Index blocks = share * ceil_div(k.m(), share * kBlockRows);
  return kStripRows * ceil_div(k.m(), blocks * kStripRows);
}

template <class T, class Out>
void matmul(const kernel::Matmul& k, ThreadPool& pool) {
  using R = Real<T>;
  const Strided<const T> a = operand<T>(k.a, k.transpose_a);
  const Strided<const T> b = operand<T>(k.b, k.transpose_b);
  const Strided<Out> out{data<Out>(k.out), k.n()};
  const Write write = k.accumulate ? Write::add : Write::replace;
  const Index across = ceil_div(k.n(), kBlockColumns);
  const Index rows = rows_per_block(k, pool.threads());

  pool.for_each(ceil_div(k.m(), rows) * across, [&](Index task) {
    const Index row = task / across * rows;
    const Index column = task % across * kBlockColumns;
    const Index m = std::min(rows, k.m() - row);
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
  if (k.out.elements() == 0) return;
  if (k.k() == 0) return k.accumulate ? void() : run(kernel::Fill{k.out, 0}, pool);
  with_type(k.a.dtype(), [&]<class T>(T /*type*/) {
    if (k.out.dtype() == k.a.dtype()) return matmul<T, T>(k, pool);
    matmul<T, Real<T>>(k, pool);
  });
}

}  // namespace parity::cpu
