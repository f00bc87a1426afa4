#include "core/philox.h"
#include "kernels/cuda/reduce.cuh"

namespace parity::cuda {
namespace {

constexpr Index kRowsPerPartialSum = 64;

template <class T>
__global__ void embedding(Index width, Range held, const T* table, const Index* tokens, T* out) {
  const Index t = blockIdx.x;
  const Index row = tokens[t] - held.begin;
  for (Index i = threadIdx.x; i < width; i += blockDim.x) {
    const Real<T> value = 0 <= row && row < held.size ? real(table[row * width + i]) : 0;
    out[t * width + i] = static_cast<T>(value + 0);
  }
}

// Tokens repeat. The block of a token's first place adds the rows of all its places, in order, and
// the blocks of its later places leave. Each warp looks at 32 places at a time.
template <class T>
__global__ void embedding_gradient(Index width, Range held, Index pad_token, const T* dout,
                                   const Index* tokens, Real<T>* dtable) {
  const Index own = blockIdx.x;
  const Index places = gridDim.x;
  const Index row = tokens[own] - held.begin;
  if (row < 0 || row >= held.size || tokens[own] == pad_token) return;

  for (Index first = 0; first < places; first += kWarp) {
    const Index place = first + threadIdx.x % kWarp;
    unsigned same = __ballot_sync(kAllLanes, place < places && tokens[place] == tokens[own]);
    for (; same != 0; same &= same - 1) {
      const Index t = first + __ffs(static_cast<int>(same)) - 1;
      if (t < own) return;
      for (Index i = threadIdx.x; i < width; i += blockDim.x) {
        dtable[row * width + i] += real(dout[t * width + i]);
      }
    }
  }
}

// This and its gradient have one warp for each row, whose order of sums the CPU follows.
template <class T, class R = Real<T>>
__global__ void rms_norm(Index width, R eps, const T* x, const T* weight, T* out, R* inverse_rms) {
  const Index row = blockIdx.x * width;
  R squares = 0;
  for (Index i = threadIdx.x; i < width; i += blockDim.x) {
    squares = std::fma(real(x[row + i]), real(x[row + i]), squares);
  }
  const R scale = 1 / std::sqrt(reduce_block(squares, Plus()) / static_cast<R>(width) + eps);
  if (threadIdx.x == 0) inverse_rms[blockIdx.x] = scale;
  for (Index i = threadIdx.x; i < width; i += blockDim.x) {
    out[row + i] = static_cast<T>(real(x[row + i]) * scale * real(weight[i]));
  }
}

// With s = inverse_rms and g = dout ∘ weight: dx = s (g − x s² mean(g ∘ x))
template <class T, class R = Real<T>>
__global__ void rms_norm_input_gradient(Index width, const T* dout, const T* x, const T* weight,
                                        const R* inverse_rms, T* dx) {
  const Index row = blockIdx.x * width;
  const auto g = [&](Index i) { return real(dout[row + i]) * real(weight[i]); };
  R dot = 0;
  for (Index i = threadIdx.x; i < width; i += blockDim.x) {
    dot = std::fma(g(i), real(x[row + i]), dot);
  }
  const R s = inverse_rms[blockIdx.x];
  const R along_x = s * s * reduce_block(dot, Plus()) / static_cast<R>(width);
  for (Index i = threadIdx.x; i < width; i += blockDim.x) {
    dx[row + i] = static_cast<T>(s * (g(i) - real(x[row + i]) * along_x));
  }
}

// partial [parts, width] = Σ dout ∘ x · inverse_rms over each part's rows
template <class T, class R = Real<T>>
__global__ void rms_norm_partial_gradients(Index rows, Index parts, Index width, const T* dout,
                                           const T* x, const R* inverse_rms, R* partial) {
  for (Index item = first_item(); item < parts * width; item += item_stride()) {
    const Index first = item / width * kRowsPerPartialSum;
    const Index column = item % width;
    R sum = 0;
    for (Index t = first; t < rows && t < first + kRowsPerPartialSum; ++t) {
      const Index at = t * width + column;
      sum = std::fma(real(dout[at]), real(x[at]) * inverse_rms[t], sum);
    }
    partial[item] = sum;
  }
}

template <class R>
__global__ void add_rows(Index rows, Index width, const R* matrix, R* total) {
  for (Index column = first_item(); column < width; column += item_stride()) {
    R sum = 0;
    for (Index row = 0; row < rows; ++row) sum += matrix[row * width + column];
    total[column] += sum;
  }
}

// A block for each token, whose heads have `pairs` pairs in all.
template <class T, class R = Real<T>>
__global__ void rope(unsigned positions, int pairs, int half, R sign, const T* x, const R* cos,
                     const R* sin, T* out) {
  const Index row = Index{blockIdx.x} * 2 * pairs;
  const Index angles = Index{blockIdx.x % positions} * half;
  for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
    const int i = pair % half;
    const Index low = row + 2 * (pair - i) + i;
    const R a = real(x[low]);
    const R b = real(x[low + half]);
    const R c = cos[angles + i];
    const R s = sign * sin[angles + i];
    out[low] = static_cast<T>(a * c - b * s);
    out[low + half] = static_cast<T>(b * c + a * s);
  }
}

template <class T>
__global__ void copy_runs(Index n, Index run, const T* x, Index x_stride, T* out,
                          Index out_stride) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    out[i / run * out_stride + i % run] = x[i / run * x_stride + i % run];
  }
}

template <class R>
struct Attended {
  R* out;
  R* log_sum_exp;
};

template <class R>
__global__ void merge_attention(Index n, Index positions, Index heads, Index d, Attended<R> a,
                                Attended<R> b, Attended<R> both) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    const Index token = i / d / heads;
    const Index at = (token / positions * heads + i / d % heads) * positions + token % positions;
    const R largest = Larger()(a.log_sum_exp[at], b.log_sum_exp[at]);
    const R shift = largest == -INFINITY ? 0 : largest;
    const R a_weight = elementary::exp(a.log_sum_exp[at] - shift);
    const R b_weight = elementary::exp(b.log_sum_exp[at] - shift);
    const R sum = a_weight + b_weight;
    const R divisor = sum == 0 ? 1 : sum;
    both.out[i] = a_weight / divisor * a.out[i] + b_weight / divisor * b.out[i];
    if (i % d == 0) both.log_sum_exp[at] = shift + elementary::log(sum);
  }
}

template <class R>
__global__ void dropout_mask(Index n, Index width, const Index* row_starts, const Index* columns,
                             Random::Key random, double rate, R* out) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    const Index element = row_starts[i / width] + columns[i % width];
    const double draw = philox::to_unit_interval(philox::block(random, element / 4)[element % 4]);
    out[i] = draw < rate ? 0 : static_cast<R>(1 / (1 - rate));
  }
}

}  // namespace

void run(const kernel::Embedding& k, const Queue& queue) {
  with_device_type(k.out.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, embedding<T>, over_rows(k.out), k.out.columns(), {k.first_token, k.table.rows()},
           queue.data<T>(k.table), queue.data<Index>(k.tokens), queue.data<T>(k.out));
  });
}

void run(const kernel::EmbeddingGradient& k, const Queue& queue) {
  with_device_type(k.dout.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, embedding_gradient<T>, over_rows(k.dout), k.dout.columns(),
           {k.first_token, k.dtable.rows()}, k.pad_token, queue.data<T>(k.dout),
           queue.data<Index>(k.tokens), queue.data<Real<T>>(k.dtable));
  });
}

void run(const kernel::RmsNorm& k, const Queue& queue) {
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, rms_norm<T>, {k.x.rows(), kWarp}, k.x.columns(), static_cast<Real<T>>(k.eps),
           queue.data<T>(k.x), queue.data<T>(k.weight), queue.data<T>(k.out),
           queue.data<Real<T>>(k.inverse_rms));
  });
}

void run(const kernel::RmsNormInputGradient& k, const Queue& queue) {
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, rms_norm_input_gradient<T>, {k.x.rows(), kWarp}, k.x.columns(),
           queue.data<T>(k.dout), queue.data<T>(k.x), queue.data<T>(k.weight),
           queue.data<Real<T>>(k.inverse_rms), queue.data<T>(k.dx));
  });
}

void run(const kernel::RmsNormWeightGradient& k, const Queue& queue) {
  const Index parts = ceil_div(k.x.rows(), kRowsPerPartialSum);
  const Index width = k.x.columns();
  const Tensor partial = queue.device.allocate(k.dweight.dtype(), {parts, width});
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    launch(queue, rms_norm_partial_gradients<T>, over_items(parts * width), k.x.rows(), parts,
           width, queue.data<T>(k.dout), queue.data<T>(k.x), queue.data<R>(k.inverse_rms),
           queue.data<R>(partial));
    launch(queue, add_rows<R>, over_items(width), parts, width, queue.data<R>(partial),
           queue.data<R>(k.dweight));
  });
}

void run(const kernel::Rope& k, const Queue& queue) {
  const Shape& shape = k.x.shape();
  const Tensor by_token = k.x.reshaped({shape[0] * shape[1], shape[2] * shape[3]});
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    launch(queue, rope<T>, over_rows(by_token), shape[1], by_token.columns() / 2, shape[3] / 2,
           k.inverse ? -1 : 1, queue.data<T>(k.x), queue.data<R>(k.cos), queue.data<R>(k.sin),
           queue.data<T>(k.out));
  });
}

void run(const kernel::CopyRange& k, const Queue& queue) {
  const Index width = k.width();
  const Index n = k.x.shape()[0] * k.from.size * width;
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, copy_runs<T>, over_items(n), n, k.from.size * width,
           queue.data<T>(k.x) + k.from.begin * width, k.x.shape()[1] * width,
           queue.data<T>(k.out) + k.to * width, k.out.shape()[1] * width);
  });
}

void run(const kernel::MergeAttention& k, const Queue& queue) {
  with_master_type(k.out.dtype(), [&]<class R>(R /*type*/) {
    const Shape& shape = k.out.shape();
    launch(queue, merge_attention<R>, over_items(shape.elements()), shape.elements(), shape[1],
           shape[2], shape[3], {queue.data<R>(k.a), queue.data<R>(k.a_log_sum_exp)},
           {queue.data<R>(k.b), queue.data<R>(k.b_log_sum_exp)},
           {queue.data<R>(k.out), queue.data<R>(k.log_sum_exp)});
  });
}

void run(const kernel::DropoutMask& k, const Queue& queue) {
  with_master_type(k.out.dtype(), [&]<class R>(R /*type*/) {
    launch(queue, dropout_mask<R>, over_items(k.out.elements()), k.out.elements(), k.out.columns(),
           queue.data<Index>(k.row_starts), queue.data<Index>(k.columns), k.random, k.rate,
           queue.data<R>(k.out));
  });
}

}  // namespace parity::cuda
