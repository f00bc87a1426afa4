#include "kernels/cuda/reduce.cuh"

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
    sum += std::exp(real(row[i]) - max[t]);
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
    losses[t] = labels[t] < 0 ? 0 : std::log(sum_exp[t]) - label_logit[t];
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
    const R softmax = std::exp(real(logits[at]) - max[t]) / sum_exp[t];
    const R one_hot = held.begin + i == labels[t] ? 1 : 0;
    dlogits[at] = static_cast<T>(labels[t] < 0 ? 0 : dlosses[t] * (softmax - one_hot));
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

}  // namespace parity::cuda
