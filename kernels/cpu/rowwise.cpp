#include "core/philox.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/support.h"

namespace parity::cpu {

void run(const kernel::Embedding& k, ThreadPool& pool) {
  with_type(k.out.dtype(), [&]<class T>(T /*type*/) {
    const Index width = k.out.columns();
    const Range held{k.first_token, k.table.rows()};
    const T* table = data<T>(k.table);
    const Index* tokens = data<Index>(k.tokens);
    T* out = data<T>(k.out);
    for_rows(pool, k.out, [=](Index t) {
      if (held.contains(tokens[t])) {
        const T* row = table + (tokens[t] - held.begin) * width;
        for_vectors<T>(0, width, [&](Index i, Index n) {
          store(out + t * width + i, load(row + i, n) + Real<T>{0}, n);
        });
      } else {
        std::fill_n(out + t * width, width, T{});
      }
    });
  });
}

// Tokens repeat, so threads take columns rather than rows.
void run(const kernel::EmbeddingGradient& k, ThreadPool& pool) {
  with_type(k.dout.dtype(), [&]<class T>(T /*type*/) {
    const Index width = k.dout.columns();
    const Range held{k.first_token, k.dtable.rows()};
    const T* dout = data<T>(k.dout);
    const Index* tokens = data<Index>(k.tokens);
    Real<T>* dtable = data<Real<T>>(k.dtable);
    for_spans(pool, width, 256, [&](Index begin, Index end) {
      for (Index t = 0; t < k.dout.rows(); ++t) {
        if (!held.contains(tokens[t]) || tokens[t] == k.pad_token) continue;
        Real<T>* row = dtable + (tokens[t] - held.begin) * width;
        for_vectors<T>(begin, end, [&](Index i, Index n) {
          store(row + i, load(row + i, n) + load(dout + t * width + i, n), n);
        });
      }
    });
  });
}

void run(const kernel::RmsNorm& k, ThreadPool& pool) {
  with_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Index width = k.x.columns();
    const R eps = static_cast<R>(k.eps);
    const T* x = data<T>(k.x);
    const T* weight = data<T>(k.weight);
    T* out = data<T>(k.out);
    R* inverse_rms = data<R>(k.inverse_rms);
    for_rows(pool, k.x, [=](Index t) {
      const Index row = t * width;
      const R squares = sum_as_a_warp<T>(width, [&](Vec<T> sum, Index i, Index n) {
        return fma(load(x + row + i, n), load(x + row + i, n), sum);
      });
      const R scale = inverse_rms[t] = 1 / std::sqrt(squares / static_cast<R>(width) + eps);
      for_vectors<T>(0, width, [&](Index i, Index n) {
        store(out + row + i, load(x + row + i, n) * scale * load(weight + i, n), n);
      });
    });
  });
}

// With s = inverse_rms and g = dout ∘ weight: dx = s (g − x s² mean(g ∘ x))
void run(const kernel::RmsNormInputGradient& k, ThreadPool& pool) {
  with_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Index width = k.x.columns();
    const T* dout = data<T>(k.dout);
    const T* x = data<T>(k.x);
    const T* weight = data<T>(k.weight);
    const R* inverse_rms = data<R>(k.inverse_rms);
    T* dx = data<T>(k.dx);
    for_rows(pool, k.x, [=](Index t) {
      const Index row = t * width;
      const auto g = [&](Index i, Index n) {
        return load(dout + row + i, n) * load(weight + i, n);
      };
      const R dot = sum_as_a_warp<T>(width, [&](Vec<T> sum, Index i, Index n) {
        return fma(g(i, n), load(x + row + i, n), sum);
      });
      const R s = inverse_rms[t];
      const R along_x = s * s * dot / static_cast<R>(width);
      for_vectors<T>(0, width, [&](Index i, Index n) {
        store(dx + row + i, s * (g(i, n) - load(x + row + i, n) * along_x), n);
      });
    });
  });
}

void run(const kernel::RmsNormWeightGradient& k, ThreadPool& pool) {
  with_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    constexpr Index kRowsPerPartialSum = 64;  // keeps the round-off of a long sum small
    const Index width = k.x.columns();
    const Index rows = k.x.rows();
    const T* dout = data<T>(k.dout);
    const T* x = data<T>(k.x);
    const Real<T>* inverse_rms = data<Real<T>>(k.inverse_rms);
    Real<T>* dweight = data<Real<T>>(k.dweight);
    for_spans(pool, width, 128, [=](Index begin, Index end) {
      for (Index first = 0; first < rows; first += kRowsPerPartialSum) {
        for_vectors<T>(begin, end, [&](Index i, Index n) {
          Vec<T> sum{};
          for (Index t = first; t < std::min(rows, first + kRowsPerPartialSum); ++t) {
            const Index at = t * width + i;
            sum = fma(load(dout + at, n), load(x + at, n) * inverse_rms[t], sum);
          }
          store(dweight + i, load(dweight + i, n) + sum, n);
        });
      }
    });
  });
}

void run(const kernel::Rope& k, ThreadPool& pool) {
  with_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    using R = Real<T>;
    const Index positions = k.x.shape()[1];
    const Index heads = k.x.shape()[2];
    const Index half = k.x.columns() / 2;
    const R sign = k.inverse ? -1 : 1;
    const T* x = data<T>(k.x);
    const R* cos = data<R>(k.cos);
    const R* sin = data<R>(k.sin);
    T* out = data<T>(k.out);
    const Tensor by_token = k.x.reshaped({k.x.shape()[0] * positions, heads * 2 * half});
    for_rows(pool, by_token, [=](Index t) {
      const Index angles = t % positions * half;
      for (Index low = t * heads * 2 * half; low < (t + 1) * heads * 2 * half; low += 2 * half) {
        // Half a head is often less than a vector, so the compiler picks the width.
        for (Index i = 0; i < half; ++i) {
          const R a = static_cast<R>(x[low + i]);
          const R b = static_cast<R>(x[low + half + i]);
          const R c = cos[angles + i];
          const R s = sign * sin[angles + i];
          out[low + i] = static_cast<T>(a * c - b * s);
          out[low + half + i] = static_cast<T>(b * c + a * s);
        }
      }
    });
  });
}

void run(const kernel::CopyRange& k, ThreadPool& /*pool*/) {
  const Index step = k.width() * size_of(k.x.dtype());
  const std::byte* x = data<std::byte>(k.x);
  std::byte* out = data<std::byte>(k.out);
  for (Index row = 0; row < k.x.shape()[0]; ++row) {
    std::memcpy(out + (row * k.out.shape()[1] + k.to) * step,
                x + (row * k.x.shape()[1] + k.from.begin) * step, k.from.size * step);
  }
}

void run(const kernel::MergeAttention& k, ThreadPool& pool) {
  with_master_type(k.out.dtype(), [&]<class R>(R /*type*/) {
    const Index positions = k.out.shape()[1];
    const Index heads = k.out.shape()[2];
    const Index d = k.out.columns();
    const R* a = data<R>(k.a);
    const R* b = data<R>(k.b);
    const R* a_log_sum_exp = data<R>(k.a_log_sum_exp);
    const R* b_log_sum_exp = data<R>(k.b_log_sum_exp);
    R* out = data<R>(k.out);
    R* log_sum_exp = data<R>(k.log_sum_exp);
    for_rows(pool, k.out, [=](Index row) {
      const Index at =
          (row / heads / positions * heads + row % heads) * positions + row / heads % positions;
      const R largest = max(a_log_sum_exp[at], b_log_sum_exp[at]);
      const R shift = std::isinf(largest) ? 0 : largest;
      const Vec<R> weights = exp(Vec<R>{a_log_sum_exp[at], b_log_sum_exp[at]} - shift);
      const R sum = weights[0] + weights[1];
      const Vec<R> shares = weights / (sum == 0 ? 1 : sum);
      log_sum_exp[at] = shift + elementary::log(sum);
      for_vectors<R>(row * d, (row + 1) * d, [&](Index i, Index n) {
        store(out + i, shares[0] * load(a + i, n) + shares[1] * load(b + i, n), n);
      });
    });
  });
}

void run(const kernel::DropoutMask& k, ThreadPool& pool) {
  with_master_type(k.out.dtype(), [&]<class R>(R /*type*/) {
    const Index width = k.out.columns();
    const Index* row_starts = data<Index>(k.row_starts);
    const Index* columns = data<Index>(k.columns);
    const R kept = static_cast<R>(1 / (1 - k.rate));
    R* out = data<R>(k.out);
    for_rows(pool, k.out, [=, &k](Index row) {
      philox::Block bits{};
      for (Index j = 0, block = -1; j < width; ++j) {
        const Index element = row_starts[row] + columns[j];
        if (element / 4 != block) bits = philox::block(k.random, block = element / 4);
        out[row * width + j] = philox::to_unit_interval(bits[element % 4]) < k.rate ? 0 : kept;
      }
    });
  });
}

}  // namespace parity::cpu
