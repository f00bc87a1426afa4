#include "kernels/cuda/launch.cuh"

// Products in the CPU's order, which cuBLAS cannot promise. A thread takes one element.
namespace parity::cuda {
namespace {

template <class T, class R = Real<T>>
struct Factors {
  Factors(const kernel::Matmul& k, const Queue& queue)
      : a(queue.data<T>(k.a)),
        b(queue.data<T>(k.b)),
        m(k.m()),
        n(k.n()),
        depth(k.k()),
        a_down(k.transpose_a ? 1 : depth),
        a_along(k.transpose_a ? m : 1),
        b_across(k.transpose_b ? depth : 1),
        b_along(k.transpose_b ? 1 : n),
        accumulate(k.accumulate) {}

  // Calls take(chain) for each slice of each chunk, in order.
  template <class Take>
  __device__ void for_each_chain(Index element, Index chunk, Take take) const {
    constexpr Index kSlice = kernel::Matmul::kSlice;
    const T* row = a + element / n * a_down;
    const T* column = b + element % n * b_across;
    for (Index i = 0; i < depth;) {
      const Index left = chunk - i % chunk;
      R chain = 0;
      for (const Index end = i + (left < kSlice ? left : kSlice); i < end; ++i)
        chain = std::fma(real(row[i * a_along]), real(column[i * b_along]), chain);
      take(chain);
    }
  }

  const T *a, *b;
  Index m, n, depth;
  Index a_down, a_along, b_across, b_along;  // strides
  bool accumulate;
};

template <class T, class Out, class R = Real<T>>
__global__ void fixed_product(Factors<T> f, Out* out) {
  for (Index i = first_item(); i < f.m * f.n; i += item_stride()) {
    R sum = f.accumulate ? real(out[i]) : -R{0};  // −0 + x is x, also for a zero
    f.for_each_chain(i, f.depth, [&](R chain) { sum += chain; });
    out[i] = static_cast<Out>(sum);
  }
}

template <class T>
__global__ void exact_product(Factors<T> f, Index chunk, limbs::View out) {
  for (Index i = first_item(); i < f.m * f.n; i += item_stride()) {
    limbs::Sum<double> sum;
    f.for_each_chain(i, chunk, [&](double chain) { sum.add(chain); });
    f.accumulate ? out.add(i, sum) : out.set(i, sum);
  }
}

}  // namespace

void run_in_fixed_order(const kernel::Matmul& k, const Queue& queue) {
  with_device_type(k.a.dtype(), [&]<class T>(T /*type*/) {
    const auto multiply = [&]<class Out>(Out /*type*/) {
      launch(queue, fixed_product<T, Out>, over_items(k.m() * k.n()), Factors<T>(k, queue),
             queue.data<Out>(k.out));
    };
    k.out.dtype() == k.a.dtype() ? multiply(T{}) : multiply(Real<T>{});
  });
}

void run(const kernel::Exact<kernel::Matmul>& exact, const Queue& queue) {
  const kernel::Matmul& k = exact.of;
  with_device_type(k.a.dtype(), [&]<class T>(T /*type*/) {
    launch(queue, exact_product<T>, over_items(k.m() * k.n()), Factors<T>(k, queue), exact.chunk,
           limbs_in(k.out, queue));
  });
}

}  // namespace parity::cuda
