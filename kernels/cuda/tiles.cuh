#pragma once

#include "kernels/cuda/reduce.cuh"

// Products of 32 × 32 tiles, by a block of 8 × 8 threads. All its threads must make each call.
namespace parity::cuda {

inline constexpr int kTile = 32;
inline constexpr int kSide = 8;
inline constexpr int kTileThreads = kSide * kSide;
inline constexpr int kEach = kTile / kSide;

// A thread's rows and columns lie kSide apart, so neighbouring lanes touch neighbouring memory, and
// one row belongs to kSide neighbouring lanes.
__device__ inline int own_row(int i) { return static_cast<int>(threadIdx.x) / kSide + i * kSide; }
__device__ inline int own_column(int j) {
  return static_cast<int>(threadIdx.x) % kSide + j * kSide;
}

// Calls body(i, j) for each of this thread's elements.
template <class Body>
__device__ __forceinline__ void for_own(Body body) {
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
#pragma unroll
    for (int j = 0; j < kEach; ++j) body(i, j);
  }
}

// A tile, spread over the threads' registers.
template <class R>
struct Fragment {
  R at[kEach][kEach] = {};
};

// Two tiles side by side: as many columns of a result as a block keeps in registers.
inline constexpr int kSlabTiles = 2;
inline constexpr int kSlab = kSlabTiles * kTile;

template <class R>
struct Slab {
  Fragment<R> tiles[kSlabTiles];

  __device__ __forceinline__ void scale_row(int i, R factor) {
#pragma unroll
    for (int j = 0; j < kSlabTiles * kEach; ++j) tiles[j / kEach].at[i][j % kEach] *= factor;
  }
};

// In shared memory. The extra column puts a column's elements in different banks.
template <class R>
struct Operands {
  R a[kTile][kTile + 1];
  R b[kTile][kTile + 1];
};

// In global memory.
template <class T>
struct Matrix {
  T* data;
  Index rows, columns, stride;

  __device__ Matrix from(Index row, Index column) const {
    return {data + row * stride + column, rows - row, columns - column, stride};
  }
  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ T& operator()(int row, int column) const { return data[row * stride + column]; }
};

__device__ inline int within_tile(Index size) {
  return size < kTile ? static_cast<int>(size) : kTile;
}

// The matrix's top left corner, padded with zeros.
template <class T, class R>
__device__ void load(const Matrix<T>& matrix, R (&tile)[kTile][kTile + 1]) {
  const int column = static_cast<int>(threadIdx.x) % kTile;
  for (int row = static_cast<int>(threadIdx.x) / kTile; row < kTile; row += kTileThreads / kTile) {
    tile[row][column] = matrix.has(row, column) ? real(matrix(row, column)) : 0;
  }
}

// The first 32 rows of x, times the transpose of those of y.
template <class T, class R>
__device__ __forceinline__ Fragment<R> dot_rows(const Matrix<T>& x, const Matrix<T>& y,
                                                Operands<R>& shared) {
  Fragment<R> sum;
  for (Index first = 0; first < x.columns; first += kTile) {
    __syncthreads();
    load(x.from(0, first), shared.a);
    load(y.from(0, first), shared.b);
    __syncthreads();
    for (int k = 0; k < within_tile(x.columns - first); ++k) {
      for_own([&](int i, int j) {
        sum.at[i][j] = std::fma(shared.a[own_row(i)][k], shared.b[own_column(j)][k], sum.at[i][j]);
      });
    }
  }
  return sum;
}

// sum += weights · the first 32 rows of y
template <class T, class R>
__device__ __forceinline__ void add_weighted_rows(const Fragment<R>& weights, const Matrix<T>& y,
                                                  Slab<R>& sum, Operands<R>& shared) {
#pragma unroll
  for (int tile = 0; tile < kSlabTiles; ++tile) {
    if (tile * kTile >= y.columns) break;
    __syncthreads();
    for_own([&](int i, int j) { shared.a[own_row(i)][own_column(j)] = weights.at[i][j]; });
    load(y.from(0, tile * kTile), shared.b);
    __syncthreads();
    Fragment<R> term;  // summed apart, which keeps the round-off of a long sequence small
    for (int k = 0; k < within_tile(y.rows); ++k) {
      for_own([&](int i, int j) {
        term.at[i][j] =
            std::fma(shared.a[own_row(i)][k], shared.b[k][own_column(j)], term.at[i][j]);
      });
    }
    for_own([&](int i, int j) { sum.tiles[tile].at[i][j] += term.at[i][j]; });
  }
}

template <class T, class R>
__device__ __forceinline__ void store(const Slab<R>& slab, const Matrix<T>& out) {
#pragma unroll
  for (int tile = 0; tile < kSlabTiles; ++tile) {
    for_own([&](int i, int j) {
      const int column = tile * kTile + own_column(j);
      if (!out.has(own_row(i), column)) return;
      out(own_row(i), column) = static_cast<T>(slab.tiles[tile].at[i][j]);
    });
  }
}

}  // namespace parity::cuda
