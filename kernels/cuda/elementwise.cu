#include "kernels/adamw_constants.h"
#include "kernels/cuda/reduce.cuh"

namespace parity::cuda {
namespace {

template <class Function, class Out, class... Ins>
__global__ void map_kernel(Index n, Function function, Out* out, const Ins*... ins) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    out[i] = static_cast<Out>(static_cast<Real<Out>>(function(real(ins[i])...)));
  }
}

template <class T, class /*Ignored*/>
using Repeat = T;

// out = function(inputs...), all of one dtype.
template <class Function, class... Inputs>
void map(const Queue& queue, const Tensor& out, Function function, const Inputs&... inputs) {
  with_device_type(out.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, map_kernel<Function, T, Repeat<T, Inputs>...>, over_items(out.elements()),
           out.elements(), function, queue.data<T>(out), queue.data<T>(inputs)...);
  });
}

struct Constant {
  double value;
  __device__ double operator()() const { return value; }
};

struct Identity {
  template <class R>
  __device__ R operator()(R x) const {
    return x;
  }
};

struct Times {
  double factor;
  template <class R>
  __device__ R operator()(R x) const {
    return x * static_cast<R>(factor);
  }
};

struct Over {
  const double* divisor;
  template <class R>
  __device__ R operator()(R x) const {
    return x / static_cast<R>(*divisor);
  }
};

template <class R>
__device__ R sigmoid(R x) {
  return 1 / (1 + elementary::exp(-x));
}

struct Gated {
  template <class R>
  __device__ R operator()(R gate, R up) const {
    return gate * sigmoid(gate) * up;
  }
};

// gelu(x) = x · gelu_gate(x)
template <class R>
__device__ R gelu_gate(R x) {
  return sigmoid(R(kernel::Gelu::kScale) * x * (1 + R(kernel::Gelu::kCubic) * x * x));
}

struct GeluOf {
  template <class R>
  __device__ R operator()(R x) const {
    return x * gelu_gate(x);
  }
};

struct GeluSlope {
  template <class R>
  __device__ R operator()(R dout, R x) const {
    const R s = gelu_gate(x);
    const R slope = R(kernel::Gelu::kScale) * (1 + R(3 * kernel::Gelu::kCubic) * x * x);
    return dout * s * (1 + x * (1 - s) * slope);
  }
};

template <class T>
__global__ void swiglu_gradient(Index n, const T* dout, const T* gate, const T* up, T* dgate,
                                T* dup) {
  for (Index i = first_item(); i < n; i += item_stride()) {
    const Real<T> g = real(gate[i]);
    const Real<T> s = sigmoid(g);
    const Real<T> dy_s = real(dout[i]) * s;
    dgate[i] = static_cast<T>(dy_s * real(up[i]) * (1 + g * (1 - s)));
    dup[i] = static_cast<T>(dy_s * g);
  }
}

// totals[block] (+)= the block's share of Σ x, or of Σ x²
template <class T>
__global__ void block_totals(Index n, const T* x, bool squares, bool accumulate, double* totals) {
  double sum = 0;
  for (Index i = first_item(); i < n; i += item_stride()) {
    const double value = real(x[i]);
    sum += squares ? value * value : value;
  }
  sum = reduce_block(sum, Plus());
  if (threadIdx.x == 0) totals[blockIdx.x] = accumulate ? totals[blockIdx.x] + sum : sum;
}

template <class R>
__global__ void adamw(Index n, AdamWConstants<R> c, double clip_norm, const double* squared_norm,
                      const R* gradient, R* weight, R* exp_avg, R* exp_avg_sq) {
  const R norm = static_cast<R>(std::sqrt(*squared_norm));
  const double ratio = clip_norm / (norm + kClipEpsilon);
  const R clip = static_cast<R>(ratio > 1 ? 1 : ratio);
  for (Index i = first_item(); i < n; i += item_stride()) {
    const R g = clip * gradient[i];
    const R m = exp_avg[i] = c.beta1 * exp_avg[i] + c.one_minus_beta1 * g;
    const R v = exp_avg_sq[i] = c.beta2 * exp_avg_sq[i] + c.one_minus_beta2 * g * g;
    weight[i] -= c.decay * weight[i] + c.step_size * m / (std::sqrt(v) / c.root_bias2 + c.eps);
  }
}

}  // namespace

void run(const kernel::Fill& k, const Queue& queue) { map(queue, k.out, Constant{k.value}); }
void run(const kernel::Add& k, const Queue& queue) { map(queue, k.out, Plus(), k.a, k.b); }
void run(const kernel::Maximum& k, const Queue& queue) { map(queue, k.out, Larger(), k.a, k.b); }
void run(const kernel::Scale& k, const Queue& queue) { map(queue, k.out, Times{k.factor}, k.x); }
void run(const kernel::SwiGlu& k, const Queue& queue) { map(queue, k.out, Gated(), k.gate, k.up); }

void run(const kernel::Gelu& k, const Queue& queue) { map(queue, k.out, GeluOf(), k.x); }

void run(const kernel::GeluGradient& k, const Queue& queue) {
  map(queue, k.dx, GeluSlope(), k.dout, k.x);
}

void run(const kernel::Divide& k, const Queue& queue) {
  map(queue, k.out, Over{queue.data<double>(k.divisor)}, k.x);
}

void run(const kernel::Copy& k, const Queue& queue) {
  with_device_type(k.x.dtype(), [&]<class From>(From /*type*/) {
    with_device_type(k.out.dtype(), [&]<class To>(To /*type*/) {
      launch(queue, map_kernel<Identity, To, From>, over_items(k.x.elements()), k.x.elements(),
             Identity(), queue.data<To>(k.out), queue.data<From>(k.x));
    });
  });
}

void run(const kernel::SwiGluGradient& k, const Queue& queue) {
  with_device_type(k.gate.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, swiglu_gradient<T>, over_items(k.gate.elements()), k.gate.elements(),
           queue.data<T>(k.dout), queue.data<T>(k.gate), queue.data<T>(k.up),
           queue.data<T>(k.dgate), queue.data<T>(k.dup));
  });
}

void run(const kernel::Total& k, const Queue& queue) {
  constexpr Index kItemsPerThread = 16;
  const Grid grid = over_items(ceil_div(k.x.elements(), kItemsPerThread));
  const Tensor partial = queue.device.allocate(Dtype::fp64, {grid.blocks});
  with_device_type(k.x.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, block_totals<T>, grid, k.x.elements(), queue.data<T>(k.x), k.squares, false,
           queue.data<double>(partial));
  });
  launch(queue, block_totals<double>, {1, over_rows(partial).threads}, grid.blocks,
         queue.data<double>(partial), false, true, queue.data<double>(k.total));
}

void run(const kernel::AdamW& k, const Queue& queue) {
  with_master_type(k.weight.dtype(), [&]<class R>(R /*type*/) {
    launch(queue, adamw<R>, over_items(k.weight.elements()), k.weight.elements(),
           AdamWConstants<R>(k), k.clip_norm, queue.data<double>(k.squared_norm),
           queue.data<R>(k.gradient), queue.data<R>(k.weight), queue.data<R>(k.exp_avg),
           queue.data<R>(k.exp_avg_sq));
  });
}

}  // namespace parity::cuda
