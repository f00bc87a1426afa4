// The exact sums whose terms are single values.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/limb_lanes.h"

namespace parity::cpu {

using kernel::Exact;

void run(const Exact<kernel::EmbeddingGradient>& exact, ThreadPool& pool) {
  const kernel::EmbeddingGradient& k = exact.of;
  with_type(k.dout.dtype(), [&]<class T>(T /*type*/) {
    const Index width = k.dout.columns();
    const Range held{k.first_token, k.dtable.rows()};
    const T* dout = data<T>(k.dout);
    const Index* tokens = data<Index>(k.tokens);
    const limbs::View dtable = limbs_in(k.dtable);
    for_spans(pool, width, 256, [&](Index begin, Index end) {
      for (Index t = 0; t < k.dout.rows(); ++t) {
        if (!held.contains(tokens[t]) || tokens[t] == k.pad_token) continue;
        double* const row = dtable.at((tokens[t] - held.begin) * width);
        for_vectors<T>(begin, end, [&](Index i, Index n) {
          LimbLanes<Real<T>> term;
          term.add(load(dout + t * width + i, n));
          term.add_to(row + i, width, n);
        });
      }
    });
  });
}

void run(const Exact<kernel::RmsNormWeightGradient>& exact, ThreadPool& pool) {
  const kernel::RmsNormWeightGradient& k = exact.of;
  with_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    const Index width = k.x.columns();
    const Index rows = k.x.rows();
    const T* dout = data<T>(k.dout);
    const T* x = data<T>(k.x);
    const Real<T>* inverse_rms = data<Real<T>>(k.inverse_rms);
    const limbs::View dweight = limbs_in(k.dweight);
    for_spans(pool, width, 128, [=](Index begin, Index end) {
      for_vectors<T>(begin, end, [&](Index i, Index n) {
        LimbLanes<Real<T>> sum;
        for (Index t = 0; t < rows; ++t) {
          const Index at = t * width + i;
          sum.add(load(dout + at, n) * (load(x + at, n) * inverse_rms[t]));
        }
        sum.add_to(dweight, i, n);
      });
    });
  });
}

void run(const Exact<kernel::SoftmaxSums>& exact, ThreadPool& pool) {
  const kernel::SoftmaxSums& k = exact.of;
  with_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Range held{k.first_token, k.logits.columns()};
    const T* logits = data<T>(k.logits);
    const Index* labels = data<Index>(k.labels);
    const R* row_max = data<R>(k.max);
    const limbs::View sum_exp = limbs_in(k.sum_exp);
    R* label_logit = data<R>(k.label_logit);
    for_rows(pool, k.logits, [=](Index t) {
      const T* row = logits + t * held.size;
      LimbLanes<R> sum;
      for_vectors<T>(0, held.size, [&](Index i, Index n) {
        sum.add(first_lanes(exp(load(row + i, n) - row_max[t]), n, R{0}));
      });
      sum_exp.set(t, sum.of_all_lanes());
      label_logit[t] =
          held.contains(labels[t]) ? static_cast<R>(row[labels[t] - held.begin]) - row_max[t] : 0;
    });
  });
}

void run(const Exact<kernel::SoftCrossEntropy>& exact, ThreadPool& pool) {
  const kernel::SoftCrossEntropy& k = exact.of;
  with_type(k.logits.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Index width = k.logits.columns();
    const Index slots = k.slots();
    const T* logits = data<T>(k.logits);
    const R* row_max = data<R>(k.max);
    const R* sum_exp = data<R>(k.sum_exp);
    const R* weights = data<R>(k.weights);
    const limbs::View losses = limbs_in(k.losses);
    for_rows(pool, k.logits.reshaped({k.weights.rows(), slots * width}), [=](Index t) {
      const Index teacher = t * slots;
      LimbLanes<R> sum;
      for (Index row = teacher + 1; row < teacher + slots; ++row) {
        const R log_sum = elementary::log(sum_exp[row]);
        for_vectors<T>(0, width, [&](Index i, Index n) {
          const Vec<T> odds = exp(load(logits + teacher * width + i, n) - row_max[teacher]);
          const Vec<T> surprise = log_sum - (load(logits + row * width + i, n) - row_max[row]);
          sum.add(first_lanes(weights[row] * (odds / sum_exp[teacher]) * surprise, n, R{0}));
        });
      }
      losses.set(t, sum.of_all_lanes());
    });
  });
}

// A model may have more weights than a limb has room for, so this one carries.
void run(const Exact<kernel::Total>& exact, ThreadPool& pool) {
  const kernel::Total& k = exact.of;
  std::vector<limbs::Sum<double>> partial(ceil_div(k.x.elements(), kElementsPerTask));
  with_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    const T* x = data<T>(k.x);
    for_spans(pool, k.x.elements(), kElementsPerTask, [&](Index begin, Index end) {
      LimbLanes<double> sum;
      for_vectors<double>(begin, end, [&](Index i, Index n) {
        const F64x4 wide = load_wide(x + i, n);
        sum.add(k.squares ? wide * wide : wide);
      });
      partial[begin / kElementsPerTask] = sum.of_all_lanes();
    });
  });
  limbs::Sum<double> total = limbs_in(k.total).get(0);
  for (const limbs::Sum<double>& part : partial) {
    total.add(part);
    total.carry();
  }
  limbs_in(k.total).set(0, total);
}

void run(const kernel::RoundLimbs& k, ThreadPool& pool) {
  with_type(k.out.dtype(), [&]<class T>(T /*type*/) {
    const limbs::View sums = limbs_in(k.limbs);
    const Index width = sums.width;
    T* out = data<T>(k.out);
    for_rows(pool, k.limbs, [=](Index row) {
      const double* high = sums.data + row * limbs::kCount * width;
      for_vectors<double>(0, width, [&](Index i, Index n) {
        const F64x4 totals = limbs::Sum<F64x4>{load(high + i, n), load(high + width + i, n),
                                               load(high + 2 * width + i, n)}
                                 .total();
        for (Index lane = 0; lane < n; ++lane)
          out[row * width + i + lane] = static_cast<T>(static_cast<Real<T>>(totals[lane]));
      });
    });
  });
}

}  // namespace parity::cpu
