#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/slots.cuh"

// A block takes one token's logits. `held` is the part of the vocabulary that they cover.
namespace parity::cuda {
namespace {

template <class T, class R = Real<T>>
__global__ void row_max(Index width, const T* logits, R* max) {
  const T* row = logits + blockIdx.x * width;
  R largest = -INFINITY;
  for (Index i = threadIdx.x; i < width; i += blockDim.x) largest = Larger()(largest, real(row[i]));
  largest = reduce_block(largest, Larger());
  if (threadIdx.x == 0) max[blockIdx.x] = largest;
}

template <class T, class R = Real<T>>
__global__ void softmax_sums(Range held, const T* logits, const Index* labels, const R* max,
                             R* sum_exp, R* label_logit) {
  const Index t = blockIdx.x;
  const T* row = logits + t * held.size;
  R sum = 0;
  for (Index i = threadIdx.x; i < held.size; i += blockDim.x) {
    sum += elementary::exp(real(row[i]) - max[t]);
  }
  sum = reduce_block(sum, Plus());
  if (threadIdx.x != 0) return;
  const Index label = labels[t] - held.begin;
  sum_exp[t] = sum;
  label_logit[t] = 0 <= label && label < held.size ? real(row[label]) - max[t] : 0;
}

template <class R>
__global__ void token_losses(Index tokens, const Index* labels, const R* sum_exp,
                             const R* label_logit, R* losses) {
  for (Index t = first_item(); t < tokens; t += item_stride()) {
    losses[t] = labels[t] < 0 ? 0 : elementary::log(sum_exp[t]) - label_logit[t];
  }
}

// dlogits = dloss · (softmax − one-hot label)
template <class T, class R = Real<T>>
__global__ void cross_entropy_gradient(Range held, const R* dlosses, const T* logits,
                                       const Index* labels, const R* max, const R* sum_exp,
                                       T* dlogits) {
  const Index t = blockIdx.x;
  for (Index i = threadIdx.x; i < held.size; i += blockDim.x) {
    const Index at = t * held.size + i;
    const R softmax = elementary::exp(real(logits[at]) - max[t]) / sum_exp[t];
    const R one_hot = held.begin + i == labels[t] ? 1 : 0;
    dlogits[at] = static_cast<T>(labels[t] < 0 ? 0 : dlosses[t] * (softmax - one_hot));
  }
}

template <class T, class R = Real<T>>
__global__ void soft_cross_entropy(Slots<T> slots, R* losses) {
  const Index teacher = blockIdx.x * slots.count;
  R sum = 0;
  for (Index row = teacher + 1; row < teacher + slots.count; ++row) {
    const R log_sum = elementary::log(slots.sum_exp[row]);
    R own = 0;
    for (Index i = threadIdx.x; i < slots.width; i += blockDim.x) {
      own += slots.softmax(teacher, i) * (log_sum - slots.shifted(row, i));
    }
    sum += slots.weights[row] * own;
  }
  sum = reduce_block(sum, Plus());
  if (threadIdx.x == 0) losses[blockIdx.x] = sum;
}

// dlogits = dloss · weight · (softmax − the teacher's softmax)
template <class T, class R = Real<T>>
__global__ void soft_cross_entropy_gradient(Slots<T> slots, const R* dlosses, T* dlogits) {
  const Index row = blockIdx.x;
  for (Index i = threadIdx.x; i < slots.width; i += blockDim.x) {
    const R excess = slots.softmax(row, i) - slots.softmax(row - row % slots.count, i);
    dlogits[row * slots.width + i] =
        static_cast<T>(dlosses[row / slots.count] * slots.weights[row] * excess);
  }
}

}  // namespace

void run(const kernel::RowMax& k, const Queue& queue) {
  with_device_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, row_max<T>, over_rows(k.logits), k.logits.columns(), queue.data<T>(k.logits),
           queue.data<Real<T>>(k.max));
  });
}

void run(const kernel::SoftmaxSums& k, const Queue& queue) {
  with_device_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    launch(queue, softmax_sums<T>, over_rows(k.logits), {k.first_token, k.logits.columns()},
           queue.data<T>(k.logits), queue.data<Index>(k.labels), queue.data<R>(k.max),
           queue.data<R>(k.sum_exp), queue.data<R>(k.label_logit));
  });
}

void run(const kernel::TokenLosses& k, const Queue& queue) {
  with_master_type(k.losses.dtype(), [&]<class R>(R /*type*/) {
    launch(queue, token_losses<R>, over_items(k.losses.elements()), k.losses.elements(),
           queue.data<Index>(k.labels), queue.data<R>(k.sum_exp), queue.data<R>(k.label_logit),
           queue.data<R>(k.losses));
  });
}

void run(const kernel::CrossEntropyGradient& k, const Queue& queue) {
  with_device_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    launch(queue, cross_entropy_gradient<T>, over_rows(k.logits),
           {k.first_token, k.logits.columns()}, queue.data<R>(k.dlosses), queue.data<T>(k.logits),
           queue.data<Index>(k.labels), queue.data<R>(k.max), queue.data<R>(k.sum_exp),
           queue.data<T>(k.dlogits));
  });
}

void run(const kernel::SoftCrossEntropy& k, const Queue& queue) {
  with_device_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, soft_cross_entropy<T>, {k.losses.elements(), over_rows(k.logits).threads},
           Slots<T>(k, queue), queue.data<Real<T>>(k.losses));
  });
}

void run(const kernel::SoftCrossEntropyGradient& k, const Queue& queue) {
  with_device_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, soft_cross_entropy_gradient<T>, over_rows(k.logits), Slots<T>(k, queue),
           queue.data<Real<T>>(k.dlosses), queue.data<T>(k.dlogits));
  });
}

}  // namespace parity::cuda
