#include <numeric>

#include "kernels/adamw_constants.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/support.h"

namespace parity::cpu {
namespace {

// out = function(inputs...), a vector at a time.
template <class Function, class... Inputs>
void map(ThreadPool& pool, const Tensor& out, Function function, const Inputs&... inputs) {
  with_type(out.dtype(), [&]<class T>(T /*type*/) {
    const auto apply = [&](T* to, const auto*... from) {
      for_elements<T>(pool, out,
                      [=](Index i, Index n) { store(to + i, function(load(from + i, n)...), n); });
    };
    apply(data<T>(out), data<T>(inputs)...);
  });
}

template <Vector V>
V sigmoid(V x) {
  return 1 / (1 + exp(-x));
}

// gelu(x) = x · gelu_gate(x)
template <Vector V>
V gelu_gate(V x) {
  using R = Lane<V>;
  return sigmoid(R(kernel::Gelu::kScale) * x * (1 + R(kernel::Gelu::kCubic) * x * x));
}

}  // namespace

void run(const kernel::Fill& k, ThreadPool& pool) {
  with_type(k.out.dtype(), [&]<class T>(T /*type*/) {
    T* out = data<T>(k.out);
    const Vec<T> value = splat(static_cast<Real<T>>(k.value));
    for_elements<T>(pool, k.out, [=](Index i, Index n) { store(out + i, value, n); });
  });
}

void run(const kernel::Copy& k, ThreadPool& pool) {
  with_type(k.x.dtype(), [&]<class From>(From /*type*/) {
    with_type(k.out.dtype(), [&]<class To>(To /*type*/) {
      const From* x = data<From>(k.x);
      To* out = data<To>(k.out);
      for_spans(pool, k.x.elements(), kElementsPerTask, [=](Index begin, Index end) {
        if constexpr (std::is_same_v<From, To>) {
          std::memmove(out + begin, x + begin, (end - begin) * sizeof(To));
        } else {
          std::transform(x + begin, x + end, out + begin, [](From value) {
            return static_cast<To>(static_cast<Real<To>>(static_cast<Real<From>>(value)));
          });
        }
      });
    });
  });
}

void run(const kernel::Add& k, ThreadPool& pool) {
  map(pool, k.out, [](auto a, auto b) { return a + b; }, k.a, k.b);
}

void run(const kernel::Maximum& k, ThreadPool& pool) {
  map(pool, k.out, [](auto a, auto b) { return max(a, b); }, k.a, k.b);
}

void run(const kernel::Scale& k, ThreadPool& pool) {
  map(pool, k.out, [f = k.factor]<class V>(V x) { return x * static_cast<Lane<V>>(f); }, k.x);
}

void run(const kernel::Divide& k, ThreadPool& pool) {
  const double divisor = *data<double>(k.divisor);
  map(pool, k.out, [=]<class V>(V x) { return x / static_cast<Lane<V>>(divisor); }, k.x);
}

void run(const kernel::SwiGlu& k, ThreadPool& pool) {
  map(pool, k.out, [](auto gate, auto up) { return gate * sigmoid(gate) * up; }, k.gate, k.up);
}

void run(const kernel::SwiGluGradient& k, ThreadPool& pool) {
  with_type(k.gate.dtype(), [&]<class T>(T /*type*/) {
    const T* dout = data<T>(k.dout);
    const T* gate = data<T>(k.gate);
    const T* up = data<T>(k.up);
    T* dgate = data<T>(k.dgate);
    T* dup = data<T>(k.dup);
    for_elements<T>(pool, k.gate, [=](Index i, Index n) {
      const Vec<T> g = load(gate + i, n);
      const Vec<T> s = sigmoid(g);
      const Vec<T> dy_s = load(dout + i, n) * s;
      store(dgate + i, dy_s * load(up + i, n) * (1 + g * (1 - s)), n);
      store(dup + i, dy_s * g, n);
    });
  });
}

void run(const kernel::Gelu& k, ThreadPool& pool) {
  map(pool, k.out, [](auto x) { return x * gelu_gate(x); }, k.x);
}

void run(const kernel::GeluGradient& k, ThreadPool& pool) {
  const auto gradient = []<class V>(V dout, V x) {
    using R = Lane<V>;
    const V s = gelu_gate(x);
    const V slope = R(kernel::Gelu::kScale) * (1 + R(3 * kernel::Gelu::kCubic) * x * x);
    return dout * s * (1 + x * (1 - s) * slope);
  };
  map(pool, k.dx, gradient, k.dout, k.x);
}

void run(const kernel::Total& k, ThreadPool& pool) {
  std::vector<double> partial(ceil_div(k.x.elements(), kElementsPerTask));
  with_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    const T* x = data<T>(k.x);
    for_spans(pool, k.x.elements(), kElementsPerTask, [&](Index begin, Index end) {
      F64x4 sum{};
      for_vectors<double>(begin, end, [&](Index i, Index n) {
        const F64x4 wide = load_wide(x + i, n);
        sum += k.squares ? wide * wide : wide;
      });
      partial[begin / kElementsPerTask] = sum_lanes(sum);
    });
  });
  *data<double>(k.total) += std::accumulate(partial.begin(), partial.end(), 0.0);
}

void run(const kernel::AdamW& k, ThreadPool& pool) {
  with_master_type(k.weight.dtype(), [&]<class R>(R /*type*/) {
    const AdamWConstants<R> c(k);
    const R norm = static_cast<R>(std::sqrt(*data<double>(k.squared_norm)));
    const R clip = static_cast<R>(std::min(k.clip_norm / (norm + kClipEpsilon), 1.0));
    const R* gradient = data<R>(k.gradient);
    R* weight = data<R>(k.weight);
    R* exp_avg = data<R>(k.exp_avg);
    R* exp_avg_sq = data<R>(k.exp_avg_sq);
    for_elements<R>(pool, k.weight, [=](Index i, Index n) {
      const Vec<R> g = clip * load(gradient + i, n);
      const Vec<R> m = c.beta1 * load(exp_avg + i, n) + c.one_minus_beta1 * g;
      const Vec<R> v = c.beta2 * load(exp_avg_sq + i, n) + c.one_minus_beta2 * g * g;
      const Vec<R> w = load(weight + i, n);
      const Vec<R> change = c.step_size * m / (sqrt(v) / c.root_bias2 + c.eps);
      store(exp_avg + i, m, n);
      store(exp_avg_sq + i, v, n);
      store(weight + i, w - (c.decay * w + change), n);
    });
  });
}

}  // namespace parity::cpu
