#include <limits>
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/limb_lanes.h"
#include "kernels/cpu/tiles.h"

// A task takes one key/value head of one sequence, and its queries a panel at a time. Scores are
// held as [key, query], so each lane is a query and the softmax needs no sums across lanes.
// Memory is linear in the sequence length.
namespace parity::cpu {
namespace {

template <class R>
constexpr R kMasked = -std::numeric_limits<R>::infinity();

// A tensor [B, S, heads, d].
template <class T>
class Heads {
 public:
  explicit Heads(const Tensor& tensor) : values_(data<T>(tensor)), shape_(tensor.shape()) {}

  // [S, d]
  Strided<T> of(Index sequence, Index head) const {
    return {values_ + (sequence * shape_[1] * shape_[2] + head) * shape_[3], shape_[2] * shape_[3]};
  }

 private:
  T* values_;
  Shape shape_;
};

template <class T>
const T* optional_data(const Tensor& tensor) {
  return tensor ? data<T>(tensor) : nullptr;
}

template <class T>
struct Problem {
  explicit Problem(const kernel::Attention& a)
      : q(a.q),
        k(a.k),
        v(a.v),
        out(a.out),
        log_sum_exp(data<Real<T>>(a.log_sum_exp)),
        visible(optional_data<Index>(a.mask.visible)),
        bias(optional_data<T>(a.mask.bias)),
        dropout(optional_data<Real<T>>(a.mask.dropout)),
        sequences(a.q.shape()[0]),
        length(a.q.shape()[1]),
        keys(a.k.shape()[1]),
        heads(a.q.shape()[2]),
        kv_heads(a.k.shape()[2]),
        d(a.q.columns()),
        scale(static_cast<Real<T>>(1 / std::sqrt(static_cast<double>(d)))) {}

  // Calls body(sequence, key/value head), on all threads unless there is little to do.
  template <class Body>
  void for_each_task(ThreadPool& pool, Body body) const {
    const Index scores = std::max<Index>(1, heads / kv_heads * length * keys);
    for_spans(pool, sequences * kv_heads, ceil_div(kElementsPerTask, scores),
              [&](Index begin, Index end) {
                for (Index task = begin; task < end; ++task) body(task / kv_heads, task % kv_heads);
              });
  }

  // Calls body(head, queries) for each panel of the heads that share `kv_head`.
  template <class Body>
  void for_each_panel(Index kv_head, Body body) const {
    const Index group = heads / kv_heads;
    for (Index head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      for (Index first = 0; first < length; first += kPanel<T>) {
        body(head, Range{first, std::min(kPanel<T>, length - first)});
      }
    }
  }

  Real<T>* statistics(Index sequence, Index head, Range queries) const {
    return log_sum_exp + (sequence * heads + head) * length + queries.begin;
  }

  Range seen_by(Index sequence, Index query) const {
    if (visible == nullptr) return {0, keys};
    const Index* bounds = visible + 2 * (sequence * length + query);
    const Index begin = std::clamp<Index>(bounds[0], 0, keys);
    return {begin, std::clamp(bounds[1], begin, keys) - begin};
  }

  // The keys from the first to the last that any of the queries sees.
  Range seen_by(Index sequence, Range queries) const {
    Index begin = keys;
    Index end = 0;
    for (Index query = queries.begin; query < queries.end(); ++query) {
      const Range seen = seen_by(sequence, query);
      if (seen.size == 0) continue;
      begin = std::min(begin, seen.begin);
      end = std::max(end, seen.end());
    }
    return begin < end ? Range{begin, end - begin} : Range{};
  }

  Heads<const T> q, k, v;
  Heads<T> out;
  Real<T>* log_sum_exp;
  const Index* visible;
  const T* bias;
  const Real<T>* dropout;
  Index sequences, length, keys, heads, kv_heads, d;
  Real<T> scale;
};

// Dense rows in the arithmetic type, so that the products read them from the L1 cache.
template <class T>
Scratch<Real<T>> dense(Strided<const T> matrix, Index rows, Index d) {
  Scratch<Real<T>> copy(rows, d);
  copy_matrix(matrix, copy, rows, d);
  return copy;
}

// panel [d, query] = the transpose of the rows `queries` of `matrix`.
template <class T>
void pack_transposed(Strided<const T> matrix, Range queries, Index d, Strided<Real<T>> panel) {
  pack(matrix.from(queries.begin, 0).transposed(), panel, d, queries.size, kPanel<T>);
}

// Some queries of one head, and the keys that they see. Its matrices are [key, query].
template <class T, class R = Real<T>>
struct Panel {
  Panel(const Problem<T>& problem, Index sequence_index, Index head_index, Range own_queries)
      : p(problem),
        sequence(sequence_index),
        head(head_index),
        queries(own_queries),
        keys(p.seen_by(sequence, queries)) {}

  // scores = k · q + bias / scale, and −∞ where the query does not see the key.
  void score(Strided<const R> all_keys, Strided<const R> query_panel, Strided<R> scores) const {
    multiply(all_keys.from(keys.begin, 0), query_panel, scores, keys.size, kPanel<R>, p.d,
             Write::replace);
    for (Index lane = 0; lane < queries.size; ++lane) {
      const Range seen = p.seen_by(sequence, queries.begin + lane);
      const Index begin = std::clamp<Index>(seen.begin - keys.begin, 0, keys.size);
      const Index end = std::clamp(seen.end() - keys.begin, begin, keys.size);
      for (Index key = 0; key < begin; ++key) scores(key, lane) = kMasked<R>;
      for (Index key = end; key < keys.size; ++key) scores(key, lane) = kMasked<R>;
      if (p.bias == nullptr) continue;
      const T* bias = p.bias + (queries.begin + lane) * p.keys + keys.begin;
      for (Index key = begin; key < end; ++key)
        scores(key, lane) += static_cast<R>(bias[key]) / p.scale;
    }
  }

  void drop(Strided<R> matrix) const {
    for (Index lane = 0; p.dropout != nullptr && lane < queries.size; ++lane) {
      const Index row = (sequence * p.heads + head) * p.length + queries.begin + lane;
      const R* factors = p.dropout + row * p.keys + keys.begin;
      for (Index key = 0; key < keys.size; ++key) matrix(key, lane) *= factors[key];
    }
  }

  const Problem<T>& p;
  Index sequence, head;
  Range queries, keys;
};

// A query that sees no key has no largest score, and −∞ − (−∞) would be NaN.
template <Vector V>
V zero_if_masked(V x) {
  return x == kMasked<Lane<V>> ? V{} : x;
}

template <class T>
void forward(const Problem<T>& p, Index sequence, Index kv_head) {
  using R = Real<T>;
  const Scratch<R> keys = dense(p.k.of(sequence, kv_head), p.keys, p.d);
  const Scratch<R> values = dense(p.v.of(sequence, kv_head), p.keys, p.d);
  const Scratch<R> panel(p.d, kPanel<R>);
  const Scratch<R> scores(p.keys, kPanel<R>);

  p.for_each_panel(kv_head, [&](Index head, Range queries) {
    const Panel<T> own(p, sequence, head, queries);
    const Index seen = own.keys.size;
    pack_transposed(p.q.of(sequence, head), queries, p.d, panel);
    own.score(keys, panel, scores);

    Vec<R> sums[2] = {};
    for (Index half = 0; half < 2; ++half) {
      const Index lane = half * kLanes<R>;
      Vec<R> largest = splat(kMasked<R>);
      for (Index key = 0; key < seen; ++key) {
        const Vec<R> score = load(&scores(key, lane));
        largest = score > largest ? score : largest;  // a NaN shows in the sum instead
      }
      largest = zero_if_masked(largest);
      for (Index key = 0; key < seen; ++key) {
        const Vec<R> weight = exp((load(&scores(key, lane)) - largest) * p.scale);
        store(&scores(key, lane), weight);
        sums[half] += weight;
      }
      R* const log_sum_exp = p.statistics(sequence, head, queries);
      for (Index i = 0; i < std::min(kLanes<R>, queries.size - lane); ++i) {
        log_sum_exp[lane + i] = largest[i] * p.scale + elementary::log(sums[half][i]);
      }
      sums[half] = sums[half] == 0 ? splat(R{1}) : sums[half];
    }

    own.drop(scores);
    multiply(values.from(own.keys.begin, 0).transposed(), scores, panel, p.d, kPanel<R>, seen,
             Write::replace);
    for (Index i = 0; i < 2 * p.d; ++i) {
      store(panel.data + i * kLanes<R>, load(panel.data + i * kLanes<R>) / sums[i % 2]);
    }
    copy_matrix<R, T>(panel.transposed(), p.out.of(sequence, head).from(queries.begin, 0),
                      queries.size, p.d);
  });
}

// The gradient [key, d] of one head's keys or values, as it adds up over the queries.
template <class T, class R = Real<T>>
class RoundedSums {
 public:
  using Stored = T;

  RoundedSums(const Problem<T>& p, Index /*chunk*/)
      : p_(p), sums_(p.keys, in_whole_vectors<R>(p.d)) {
    std::fill_n(sums_.data, p.keys * sums_.row_stride, R{0});
  }

  // += weights [key, query] · rows [query, d]
  void add(Strided<const R> weights, Strided<const R> rows, Range keys, Index queries) {
    multiply(weights, rows, sums_.from(keys.begin, 0), keys.size, sums_.row_stride, queries,
             Write::add);
  }

  void write_to(Strided<T> out) const { copy_matrix<R, T>(sums_, out, p_.keys, p_.d); }

 private:
  const Problem<T>& p_;
  Scratch<R> sums_;
};

template <class T, class R = Real<T>>
class ExactSums {
 public:
  using Stored = double;

  ExactSums(const Problem<T>& p, Index chunk)
      : p_(p),
        queries_in_term_(std::gcd(chunk, kernel::kMostQueries)),
        vectors_(ceil_div(p.d, kLanes<R>)),
        terms_(p.keys, vectors_ * kLanes<R>),
        sums_(p.keys * vectors_) {}

  void add(Strided<const R> weights, Strided<const R> rows, Range keys, Index queries) {
    LimbLanes<R>* const sums = sums_.data() + keys.begin * vectors_;
    for (Index first = 0; first < queries; first += queries_in_term_) {
      multiply(weights.from(0, first), rows.from(first, 0), terms_, keys.size, terms_.row_stride,
               queries_in_term_, Write::replace);
      for (Index i = 0; i < keys.size * vectors_; ++i)
        sums[i].add(load(terms_.data + i * kLanes<R>));
    }
  }

  void write_to(Strided<double> out) const {
    for (Index key = 0; key < p_.keys; ++key) {
      std::fill_n(&out(key, 0), limbs::kCount * p_.d, 0.0);
      for_vectors<R>(0, p_.d, [&](Index i, Index n) {
        sums_[key * vectors_ + i / kLanes<R>].add_to(&out(key, i), p_.d, n);
      });
    }
  }

 private:
  const Problem<T>& p_;
  Index queries_in_term_;
  Index vectors_;  // in a row
  Scratch<R> terms_;
  std::vector<LimbLanes<R>> sums_;
};

template <class T, class Sums>
struct Gradients {
  Heads<const T> dout;
  Heads<T> dq;
  Heads<typename Sums::Stored> dk, dv;
  Index chunk;
};

// With P = exp(scale · scores − log_sum_exp): dscores = scale · P ∘ (dP − dout · out).
template <class T, class Sums>
void backward(const Problem<T>& p, const Gradients<T, Sums>& g, Index sequence, Index kv_head) {
  using R = Real<T>;
  const Index wide = in_whole_vectors<R>(p.d);
  const Scratch<R> keys = dense(p.k.of(sequence, kv_head), p.keys, p.d);
  const Scratch<R> values = dense(p.v.of(sequence, kv_head), p.keys, p.d);
  const Scratch<R> panel(p.d, kPanel<R>);
  const Scratch<R> out_panel(p.d, kPanel<R>);
  const Scratch<R> rows(kPanel<R>, wide);
  const Scratch<R> probabilities(p.keys, kPanel<R>);
  const Scratch<R> dscores(p.keys, kPanel<R>);
  Sums dk(p, g.chunk);
  Sums dv(p, g.chunk);

  p.for_each_panel(kv_head, [&](Index head, Range queries) {
    const Strided<const T> q = p.q.of(sequence, head);
    const Strided<const T> dout = g.dout.of(sequence, head);
    const Panel<T> own(p, sequence, head, queries);
    const Index first = own.keys.begin;
    const Index visible = own.keys.size;
    pack_transposed(q, queries, p.d, panel);
    own.score(keys, panel, probabilities);
    pack_transposed(dout, queries, p.d, panel);
    pack_transposed<T>(p.out.of(sequence, head), queries, p.d, out_panel);
    multiply(values.from(first, 0), panel, dscores, visible, kPanel<R>, p.d, Write::replace);
    own.drop(dscores);

    for_vectors<R>(0, queries.size, [&](Index lane, Index n) {
      const Vec<R> log_sum_exp =
          zero_if_masked(load(p.statistics(sequence, head, queries) + lane, n));
      Vec<R> mean_dp{};
      for (Index i = 0; i < p.d; ++i) {
        mean_dp = fma(load(&panel(i, lane)), load(&out_panel(i, lane)), mean_dp);
      }
      for (Index key = 0; key < visible; ++key) {
        R* const at = &probabilities(key, lane);
        const Vec<R> probability = exp(fma(load(at), splat(p.scale), -log_sum_exp));
        store(at, probability);
        store(&dscores(key, lane), p.scale * probability * (load(&dscores(key, lane)) - mean_dp));
      }
    });

    multiply(keys.from(first, 0).transposed(), dscores, panel, p.d, kPanel<R>, visible,
             Write::replace);
    copy_matrix<R, T>(panel.transposed(), g.dq.of(sequence, head).from(queries.begin, 0),
                      queries.size, p.d);
    pack(q.from(queries.begin, 0), rows, queries.size, p.d, wide);
    dk.add(dscores, rows, own.keys, queries.size);
    pack(dout.from(queries.begin, 0), rows, queries.size, p.d, wide);
    own.drop(probabilities);
    dv.add(probabilities, rows, own.keys, queries.size);
  });
  dk.write_to(g.dk.of(sequence, kv_head));
  dv.write_to(g.dv.of(sequence, kv_head));
}

template <class T, class Sums>
void differentiate(const kernel::AttentionGradient& k, Index chunk, ThreadPool& pool) {
  using Stored = Sums::Stored;
  const Problem<T> problem(k.forward);
  const Gradients<T, Sums> gradients{Heads<const T>(k.dout), Heads<T>(k.dq), Heads<Stored>(k.dk),
                                     Heads<Stored>(k.dv), chunk};
  problem.for_each_task(pool, [&](Index sequence, Index kv_head) {
    backward(problem, gradients, sequence, kv_head);
  });
}

}  // namespace

void run(const kernel::Attention& k, ThreadPool& pool) {
  with_type(k.q.dtype(), [&]<class T>(T /*type*/) {
    const Problem<T> problem(k);
    problem.for_each_task(
        pool, [&](Index sequence, Index kv_head) { forward(problem, sequence, kv_head); });
  });
}

void run(const kernel::AttentionGradient& k, ThreadPool& pool) {
  with_type(k.dout.dtype(),
            [&]<class T>(T /*type*/) { differentiate<T, RoundedSums<T>>(k, 0, pool); });
}

void run(const kernel::Exact<kernel::AttentionGradient>& k, ThreadPool& pool) {
  with_type(k.of.dout.dtype(),
            [&]<class T>(T /*type*/) { differentiate<T, ExactSums<T>>(k.of, k.chunk, pool); });
}

}  // namespace parity::cpu
