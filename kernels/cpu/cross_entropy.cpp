#include <limits>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/support.h"

namespace parity::cpu {

void run(const kernel::RowMax& k, ThreadPool& pool) {
  with_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    constexpr R kLowest = -std::numeric_limits<R>::infinity();
    const Index width = k.logits.columns();
    const T* logits = data<T>(k.logits);
    R* row_max = data<R>(k.max);
    for_rows(pool, k.logits, [=](Index t) {
      Vec<T> largest = splat(kLowest);
      for_vectors<T>(0, width, [&](Index i, Index n) {
        largest = max(largest, first_lanes(load(logits + t * width + i, n), n, kLowest));
      });
      row_max[t] = kLowest;
      for (Index lane = 0; lane < kLanes<T>; ++lane) row_max[t] = max<R>(row_max[t], largest[lane]);
    });
  });
}

void run(const kernel::SoftmaxSums& k, ThreadPool& pool) {
  with_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    constexpr Index kTokensPerPartialSum = 512;  // keeps the round-off of a long sum small
    const Range held{k.first_token, k.logits.columns()};
    const T* logits = data<T>(k.logits);
    const Index* labels = data<Index>(k.labels);
    const R* row_max = data<R>(k.max);
    R* sum_exp = data<R>(k.sum_exp);
    R* label_logit = data<R>(k.label_logit);
    for_rows(pool, k.logits, [=](Index t) {
      const T* row = logits + t * held.size;
      Vec<T> total{};
      for (Index first = 0; first < held.size; first += kTokensPerPartialSum) {
        Vec<T> sum{};
        for_vectors<T>(first, std::min(held.size, first + kTokensPerPartialSum),
                       [&](Index i, Index n) {
                         sum += first_lanes(exp(load(row + i, n) - row_max[t]), n, R{0});
                       });
        total += sum;
      }
      sum_exp[t] = sum_lanes(total);
      label_logit[t] =
          held.contains(labels[t]) ? static_cast<R>(row[labels[t] - held.begin]) - row_max[t] : 0;
    });
  });
}

void run(const kernel::TokenLosses& k, ThreadPool& /*pool*/) {
  with_master_type(k.losses.dtype(), [&]<class R>(R /*type*/) {
    const Index* labels = data<Index>(k.labels);
    const R* sum_exp = data<R>(k.sum_exp);
    const R* label_logit = data<R>(k.label_logit);
    R* losses = data<R>(k.losses);
    for (Index t = 0; t < k.losses.elements(); ++t) {
      losses[t] = labels[t] < 0 ? 0 : elementary::log(sum_exp[t]) - label_logit[t];
    }
  });
}

// dlogits = dloss · (softmax − one-hot label)
void run(const kernel::CrossEntropyGradient& k, ThreadPool& pool) {
  with_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Index width = k.logits.columns();
    const Index first_token = k.first_token;
    const R* dlosses = data<R>(k.dlosses);
    const T* logits = data<T>(k.logits);
    const Index* labels = data<Index>(k.labels);
    const R* row_max = data<R>(k.max);
    const R* sum_exp = data<R>(k.sum_exp);
    T* dlogits = data<T>(k.dlogits);
    for_rows(pool, k.logits, [=](Index t) {
      const Index row = t * width;
      if (labels[t] < 0) return static_cast<void>(std::fill_n(dlogits + row, width, T{}));
      const Index label = labels[t] - first_token;
      for_vectors<T>(0, width, [&](Index i, Index n) {
        Vec<T> p = exp(load(logits + row + i, n) - row_max[t]) / sum_exp[t];
        if (Range{i, n}.contains(label)) p[label - i] -= 1;
        store(dlogits + row + i, p * dlosses[t], n);
      });
    });
  });
}

void run(const kernel::SoftCrossEntropy& k, ThreadPool& pool) {
  with_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Index width = k.logits.columns();
    const Index slots = k.slots();
    const T* logits = data<T>(k.logits);
    const R* row_max = data<R>(k.max);
    const R* sum_exp = data<R>(k.sum_exp);
    const R* weights = data<R>(k.weights);
    R* losses = data<R>(k.losses);
    for_rows(pool, k.logits.reshaped({k.losses.elements(), slots * width}), [=](Index t) {
      const Index teacher = t * slots;
      losses[t] = 0;
      for (Index row = teacher + 1; row < teacher + slots; ++row) {
        const R log_sum = elementary::log(sum_exp[row]);
        Vec<T> sum{};
        for_vectors<T>(0, width, [&](Index i, Index n) {
          const Vec<T> odds = exp(load(logits + teacher * width + i, n) - row_max[teacher]);
          const Vec<T> surprise = log_sum - (load(logits + row * width + i, n) - row_max[row]);
          sum += first_lanes(odds * surprise, n, R{0});
        });
        losses[t] += weights[row] * sum_lanes(sum) / sum_exp[teacher];
      }
    });
  });
}

// dlogits = dloss · weight · (softmax − the teacher's softmax)
void run(const kernel::SoftCrossEntropyGradient& k, ThreadPool& pool) {
  with_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Index width = k.logits.columns();
    const Index slots = k.weights.columns();
    const R* dlosses = data<R>(k.dlosses);
    const T* logits = data<T>(k.logits);
    const R* row_max = data<R>(k.max);
    const R* sum_exp = data<R>(k.sum_exp);
    const R* weights = data<R>(k.weights);
    T* dlogits = data<T>(k.dlogits);
    for_rows(pool, k.logits, [=](Index row) {
      for_vectors<T>(0, width, [&](Index i, Index n) {
        const auto softmax = [&](Index of) {
          return exp(load(logits + of * width + i, n) - row_max[of]) / sum_exp[of];
        };
        const Vec<T> excess = softmax(row) - softmax(row - row % slots);
        store(dlogits + row * width + i, dlosses[row / slots] * weights[row] * excess, n);
      });
    });
  });
}

}  // namespace parity::cpu
