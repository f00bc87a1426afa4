// The CPU device cuts a product up by its sizes, its strides and the threads.
#include <cmath>

#include "kernels/cpu/cpu_device.h"
#include "tests/support.h"

namespace parity {
namespace {

struct Factor {
  double at(Index row, Index column) const {
    const Index width = array.shape.columns();
    return array.values[transposed ? column * width + row : row * width + column];
  }

  Array array;
  bool transposed;
};

// out += a b, with one chain of fused multiply-adds for each slice.
template <class R>
void add_by_definition(const Factor& a, const Factor& b, Index depth, Array& out) {
  const Index n = out.shape.columns();
  for (Index i = 0; i < out.shape.elements(); ++i) {
    for (Index first = 0; first < depth; first += kernel::Matmul::kSlice) {
      R chain = 0;
      for (Index k = first; k < std::min(first + kernel::Matmul::kSlice, depth); ++k)
        chain = std::fma(static_cast<R>(a.at(i / n, k)), static_cast<R>(b.at(k, i % n)), chain);
      out.values[i] = static_cast<R>(out.values[i]) + chain;
    }
  }
}

class CpuProduct : public testing::TestWithParam<Dtype> {
 protected:
  static Array drawn(const Shape& shape, std::string_view name, Dtype dtype) {
    return widen(narrow(random_array(shape, name), dtype));
  }

  static Array on_threads(int threads, const Factor& a, const Factor& b, const Array& start) {
    ThreadPool pool(threads);
    CpuDevice device(pool);
    const auto upload = [&](const Array& array, Dtype dtype) {
      Tensor tensor = device.allocate(dtype, array.shape);
      device.upload(Stream::compute, narrow(array, dtype), tensor);
      return tensor;
    };
    const Tensor out = upload(start, master_dtype(GetParam()));
    device.launch(Stream::compute, {"test", "product"},
                  kernel::Matmul{upload(a.array, GetParam()), upload(b.array, GetParam()), out,
                                 a.transposed, b.transposed, /*accumulate=*/true});
    Array result;
    device.download(Stream::compute, out, [&](const HostTensor& host) { result = widen(host); });
    return result;
  }
};

TEST_P(CpuProduct, HasTheBitsOfItsDefinitionHoweverItIsCutUp) {
  const Dtype dtype = GetParam();
  const auto add = dtype == Dtype::fp64 ? add_by_definition<double> : add_by_definition<float>;
  for (const auto& [m, n, k] : std::initializer_list<std::array<Index, 3>>{
           {271, 40, 9}, {535, 49, 260}, {200, 8, 3}, {205, 270, 20}, {20, 19, 530}}) {
    for (int variant = 0; variant < 4; ++variant) {
      const bool of_a = variant % 2 == 1;
      const bool of_b = variant / 2 == 1;
      const Factor a{drawn(of_a ? Shape{k, m} : Shape{m, k}, "a", dtype), of_a};
      const Factor b{drawn(of_b ? Shape{n, k} : Shape{k, n}, "b", dtype), of_b};
      const Array start = drawn({m, n}, "out", master_dtype(dtype));
      Array expected = start;
      add(a, b, k, expected);
      for (const int threads : {1, 3}) {
        ASSERT_TRUE(on_threads(threads, a, b, start).values == expected.values)
            << m << " × " << k << " × " << n << ", variant " << variant << ", threads " << threads;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(In, CpuProduct,
                         testing::Values(Dtype::fp64, Dtype::fp32, Dtype::bf16, Dtype::fp16),
                         [](const auto& test) { return std::string(name_of(test.param)); });

}  // namespace
}  // namespace parity
