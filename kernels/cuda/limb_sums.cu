#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/slots.cuh"

// The exact sums whose terms are single values. Threads may share them out in any way.
namespace parity::cuda {
namespace {

using ExactSum = limbs::Sum<double>;

__device__ ExactSum over_block(const ExactSum& sum) {
  const double high = reduce_block(sum.high, Plus());
  const double middle = reduce_block(sum.middle, Plus());
  return {high, middle, reduce_block(sum.low, Plus())};
}

// Tokens repeat, so a thread takes a column.
template <class T>
__global__ void exact_embedding_gradient(Index places, Range held, Index pad_token, const T* dout,
                                         const Index* tokens, limbs::View dtable) {
  for (Index i = first_item(); i < dtable.width; i += item_stride()) {
    for (Index t = 0; t < places; ++t) {
      const Index row = tokens[t] - held.begin;
      if (row < 0 || row >= held.size || tokens[t] == pad_token) continue;
      ExactSum term;
      term.add(real(dout[t * dtable.width + i]));
      dtable.add(row * dtable.width + i, term);
    }
  }
}

template <class T>
__global__ void exact_norm_gradient(Index rows, Index width, const T* dout, const T* x,
                                    const Real<T>* inverse_rms, limbs::View dweight) {
  for (Index i = first_item(); i < width; i += item_stride()) {
    ExactSum sum;
    for (Index t = 0; t < rows; ++t)
      sum.add(real(dout[t * width + i]) * (real(x[t * width + i]) * inverse_rms[t]));
    dweight.add(i, sum);
  }
}

template <class T, class R = Real<T>>
__global__ void exact_softmax_sums(Range held, const T* logits, const Index* labels, const R* max,
                                   limbs::View sum_exp, R* label_logit) {
  const Index t = blockIdx.x;
  const T* row = logits + t * held.size;
  ExactSum sum;
  for (Index i = threadIdx.x; i < held.size; i += blockDim.x)
    sum.add(elementary::exp(real(row[i]) - max[t]));
  sum = over_block(sum);
  if (threadIdx.x != 0) return;
  const Index label = labels[t] - held.begin;
  sum_exp.set(t, sum);
  label_logit[t] = 0 <= label && label < held.size ? real(row[label]) - max[t] : 0;
}

template <class T, class R = Real<T>>
__global__ void exact_soft_cross_entropy(Slots<T> slots, limbs::View losses) {
  const Index teacher = blockIdx.x * slots.count;
  ExactSum sum;
  for (Index row = teacher + 1; row < teacher + slots.count; ++row) {
    const R log_sum = elementary::log(slots.sum_exp[row]);
    for (Index i = threadIdx.x; i < slots.width; i += blockDim.x)
      sum.add(slots.weights[row] * slots.softmax(teacher, i) * (log_sum - slots.shifted(row, i)));
  }
  sum = over_block(sum);
  if (threadIdx.x == 0) losses.set(blockIdx.x, sum);
}

template <class T>
__global__ void exact_block_totals(Index n, const T* x, bool squares, limbs::View totals) {
  ExactSum sum;
  for (Index i = first_item(); i < n; i += item_stride()) {
    const double value = real(x[i]);
    sum.add(squares ? value * value : value);
  }
  sum.carry();
  sum = over_block(sum);
  if (threadIdx.x == 0) totals.set(blockIdx.x, sum);
}

// By one thread.
__global__ void add_block_totals(Index blocks, limbs::View totals, limbs::View total) {
  ExactSum sum = total.get(0);
  for (Index i = 0; i < blocks; ++i) {
    sum.add(totals.get(i));
    sum.carry();
  }
  total.set(0, sum);
}

template <class T>
__global__ void round_limbs(Index n, limbs::View sums, T* out) {
  for (Index i = first_item(); i < n; i += item_stride())
    out[i] = static_cast<T>(static_cast<Real<T>>(sums.get(i).total()));
}

}  // namespace

void run(const kernel::Exact<kernel::EmbeddingGradient>& exact, const Queue& queue) {
  const kernel::EmbeddingGradient& k = exact.of;
  with_device_type(k.dout.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, exact_embedding_gradient<T>, over_items(k.dout.columns()), k.dout.rows(),
           {k.first_token, k.dtable.rows()}, k.pad_token, queue.data<T>(k.dout),
           queue.data<Index>(k.tokens), limbs_in(k.dtable, queue));
  });
}

void run(const kernel::Exact<kernel::RmsNormWeightGradient>& exact, const Queue& queue) {
  const kernel::RmsNormWeightGradient& k = exact.of;
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, exact_norm_gradient<T>, over_items(k.x.columns()), k.x.rows(), k.x.columns(),
           queue.data<T>(k.dout), queue.data<T>(k.x), queue.data<Real<T>>(k.inverse_rms),
           limbs_in(k.dweight, queue));
  });
}

void run(const kernel::Exact<kernel::SoftmaxSums>& exact, const Queue& queue) {
  const kernel::SoftmaxSums& k = exact.of;
  with_device_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    launch(queue, exact_softmax_sums<T>, over_rows(k.logits), {k.first_token, k.logits.columns()},
           queue.data<T>(k.logits), queue.data<Index>(k.labels), queue.data<R>(k.max),
           limbs_in(k.sum_exp, queue), queue.data<R>(k.label_logit));
  });
}

void run(const kernel::Exact<kernel::SoftCrossEntropy>& exact, const Queue& queue) {
  const kernel::SoftCrossEntropy& k = exact.of;
  with_device_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, exact_soft_cross_entropy<T>, {k.weights.rows(), over_rows(k.logits).threads},
           Slots<T>(k, queue), limbs_in(k.losses, queue));
  });
}

void run(const kernel::Exact<kernel::Total>& exact, const Queue& queue) {
  constexpr Index kItemsPerThread = 16;
  const kernel::Total& k = exact.of;
  const Grid grid = over_items(ceil_div(k.x.elements(), kItemsPerThread));
  const Tensor totals = queue.device.allocate(Dtype::fp64, limbs::shape_for({grid.blocks}));
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, exact_block_totals<T>, grid, k.x.elements(), queue.data<T>(k.x), k.squares,
           limbs_in(totals, queue));
  });
  launch(queue, add_block_totals, {1, 1}, grid.blocks, limbs_in(totals, queue),
         limbs_in(k.total, queue));
}

void run(const kernel::RoundLimbs& k, const Queue& queue) {
  with_device_type(k.out.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, round_limbs<T>, over_items(k.out.elements()), k.out.elements(),
           limbs_in(k.limbs, queue), queue.data<T>(k.out));
  });
}

}  // namespace parity::cuda
