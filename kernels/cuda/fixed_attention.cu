#include <numeric>

#include "kernels/cuda/attention.cuh"

// Attention in the CPU's order, which an online softmax cannot follow. It keeps all the scores
// [B, heads, S, K], and each sum is one thread's chain.
namespace parity::cuda {
namespace {

struct Score {
  Index sequence, head, query, key;
};

template <class T>
__device__ Score score_at(const Problem<T>& p, Index i) {
  const Index row = i / p.k.length;
  const Index head = row / p.q.length;
  return {head / p.q.heads, head % p.q.heads, row % p.q.length, i % p.k.length};
}

// An element of a tensor [B, S, heads, d].
struct Feature {
  Index sequence, position, head, column;
};

template <class T>
__device__ Feature feature_at(const Heads<T>& x, Index i) {
  const Index token = i / x.d / x.heads;
  return {token / x.length, token % x.length, i / x.d % x.heads, i % x.d};
}

template <class T>
__device__ const T* row_of(const Heads<T>& x, Index sequence, Index head, Index position) {
  return x.of(sequence, head).from(position, 0).data;
}

template <class A, class B>
__device__ Real<A> chain(const A* a, Index a_stride, const B* b, Index b_stride, Index count) {
  Real<A> sum = 0;
  for (Index i = 0; i < count; ++i)
    sum = std::fma(real(a[i * a_stride]), real(b[i * b_stride]), sum);
  return sum;
}

template <class T>
__device__ Real<T> masked_score(const Problem<T>& p, const Score& s) {
  const T* q = row_of(p.q, s.sequence, s.head, s.query);
  const T* k = row_of(p.k, s.sequence, s.head / p.group, s.key);
  return p.masked(chain(q, 1, k, 1, p.q.d), s.sequence, s.query, s.key);
}

template <class T, class R = Real<T>>
__global__ void all_scores(Index n, Problem<T> p, R* scores) {
  for (Index i = first_item(); i < n; i += item_stride())
    scores[i] = masked_score(p, score_at(p, i));
}

// Turns each query's scores into weights, which are yet to be divided by `sums`.
template <class T, class R = Real<T>>
__global__ void weigh_keys(Index queries, Problem<T> p, R* scores, R* sums) {
  for (Index row = first_item(); row < queries; row += item_stride()) {
    R* const weights = scores + row * p.k.length;
    R largest = -INFINITY;
    for (Index key = 0; key < p.k.length; ++key)
      largest = weights[key] > largest ? weights[key] : largest;
    if (largest == -INFINITY) largest = 0;
    R sum = 0;
    for (Index key = 0; key < p.k.length; ++key) {
      const R weight = elementary::exp((weights[key] - largest) * p.scale);
      sum += weight;
      weights[key] = p.dropout == nullptr ? weight : weight * p.dropout[row * p.k.length + key];
    }
    p.log_sum_exp[row] = largest * p.scale + elementary::log(sum);
    sums[row] = sum == 0 ? 1 : sum;
  }
}

// One for each query, or none.
template <class R>
struct Divisors {
  const R* sums = nullptr;
};

// out = weights · x / divisors, over the keys that a query sees
template <class T, class R = Real<T>>
__global__ void mix_keys(Index n, Problem<T> p, const R* weights, Heads<T> x, Divisors<R> by,
                         Heads<T> out) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    const Feature f = feature_at(out, i);
    const Index row = p.statistics(f.sequence, f.head) + f.position;
    const Keys seen = p.seen_by(f.sequence, f.position);
    const Matrix<T> rows = x.of(f.sequence, f.head / p.group).from(seen.begin, f.column);
    const R sum = chain(weights + row * p.k.length + seen.begin, 1, rows.data, rows.stride,
                        seen.end - seen.begin);
    out.data[i] = static_cast<T>(by.sums == nullptr ? sum : sum / by.sums[row]);
  }
}

// With P = exp(scale · scores − log_sum_exp): dscores = scale · P ∘ (dP − dout · out).
template <class T, class R = Real<T>>
__global__ void score_gradients(Index n, Problem<T> p, Heads<T> dout, R* probabilities,
                                R* dscores) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    const Score s = score_at(p, i);
    const R score = masked_score(p, s);
    probabilities[i] = dscores[i] = 0;
    if (score == -INFINITY) continue;
    const T* dy = row_of(dout, s.sequence, s.head, s.query);
    const R mean_dp = chain(dy, 1, row_of(p.out, s.sequence, s.head, s.query), 1, p.q.d);
    const R dp = chain(dy, 1, row_of(p.v, s.sequence, s.head / p.group, s.key), 1, p.q.d);
    const R probability = elementary::exp(std::fma(score, p.scale, -p.log_sum_exp[i / p.k.length]));
    const R factor = p.dropout == nullptr ? 1 : p.dropout[i];
    probabilities[i] = probability * factor;
    dscores[i] = p.scale * probability * (dp * factor - mean_dp);
  }
}

// out = weightsᵀ · x, over the queries of all the heads that share a key
template <class T, class R = Real<T>>
__global__ void mix_queries(Index n, Problem<T> p, Index queries_in_term, const R* weights,
                            Heads<T> x, limbs::View out) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    const Feature f = feature_at(p.k, i);
    limbs::Sum<double> sum;
    for (Index head = f.head * p.group; head < (f.head + 1) * p.group; ++head) {
      for (Index first = 0; first < p.q.length; first += queries_in_term) {
        const Index row = p.statistics(f.sequence, head) + first;
        const Matrix<T> rows = x.of(f.sequence, head).from(first, f.column);
        sum.add(chain(weights + row * p.k.length + f.position, p.k.length, rows.data, rows.stride,
                      queries_in_term));
      }
    }
    out.set(i, sum);
  }
}

Tensor room_for_scores(const kernel::Attention& k, const Queue& queue) {
  return queue.device.allocate(k.log_sum_exp.dtype(), {k.log_sum_exp.elements(), k.k.shape()[1]});
}

}  // namespace

void run_in_fixed_order(const kernel::Attention& k, const Queue& queue) {
  const Tensor scores = room_for_scores(k, queue);
  const Tensor sums = queue.device.allocate(scores.dtype(), {scores.rows()});
  with_device_type(k.q.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Problem<T> p(k, queue);
    R* const weights = queue.data<R>(scores);
    launch(queue, all_scores<T>, over_items(scores.elements()), scores.elements(), p, weights);
    launch(queue, weigh_keys<T>, over_items(scores.rows()), scores.rows(), p, weights,
           queue.data<R>(sums));
    launch(queue, mix_keys<T>, over_items(k.out.elements()), k.out.elements(), p, weights, p.v,
           {queue.data<R>(sums)}, p.out);
  });
}

void run(const kernel::Exact<kernel::AttentionGradient>& exact, const Queue& queue) {
  const kernel::AttentionGradient& k = exact.of;
  const Tensor probabilities = room_for_scores(k.forward, queue);
  const Tensor dscores = room_for_scores(k.forward, queue);
  const Index queries_in_term = std::gcd(exact.chunk, kernel::kMostQueries);
  const Index keys = k.forward.k.elements();
  with_device_type(k.dout.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Problem<T> p(k.forward, queue);
    const Heads<T> dout(k.dout, queue);
    launch(queue, score_gradients<T>, over_items(dscores.elements()), dscores.elements(), p, dout,
           queue.data<R>(probabilities), queue.data<R>(dscores));
    launch(queue, mix_keys<T>, over_items(k.dq.elements()), k.dq.elements(), p,
           queue.data<R>(dscores), p.k, {}, {k.dq, queue});
    launch(queue, mix_queries<T>, over_items(keys), keys, p, queries_in_term,
           queue.data<R>(dscores), p.q, limbs_in(k.dk, queue));
    launch(queue, mix_queries<T>, over_items(keys), keys, p, queries_in_term,
           queue.data<R>(probabilities), dout, limbs_in(k.dv, queue));
  });
}

}  // namespace parity::cuda
