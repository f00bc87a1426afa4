#pragma once

#include <cmath>

#include "harness/ranks/backends.h"
#include "reference/attention.h"
#include "tests/support.h"

namespace parity {

using P = reference::Native<double>;
using M = P::Matrix;

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

class EveryDevice : public testing::TestWithParam<std::tuple<DeviceKind, Dtype>> {
 protected:
  void SetUp() override {
    const DeviceKind kind = std::get<DeviceKind>(GetParam());
    if (const auto missing = find_missing_backend({.device = kind})) GTEST_SKIP() << missing->cause;
    device = open_device(kind, pool);
  }

  Tensor empty(const Shape& shape) { return device->allocate(working, shape); }
  Tensor empty_master(const Shape& shape) { return device->allocate(master, shape); }

  Tensor upload(const Array& array, Dtype dtype) {
    Tensor tensor = device->allocate(dtype, array.shape);
    device->upload(Stream::compute, narrow(array, dtype), tensor);
    return tensor;
  }
  Tensor upload(const std::vector<Index>& ids) {
    return upload({{std::ssize(ids)}, {ids.begin(), ids.end()}}, Dtype::int64);
  }
  Tensor scalar(double value) { return upload({{}, {value}}, Dtype::fp64); }
  Tensor random(const Shape& shape, Dtype dtype, double size = 1) {
    Array array = random_array(shape, std::to_string(++draws));
    reference::as_matrix(array) *= size;
    return upload(array, dtype);
  }
  Tensor random(const Shape& shape) { return random(shape, working); }

  M read(const Tensor& tensor) {
    Array array;
    device->download(Stream::compute, tensor, [&](const HostTensor& host) { array = widen(host); });
    device->synchronize(Stream::compute);
    return reference::as_matrix(array);
  }

  void run(const Kernel& kernel) { device->launch(Stream::compute, {"test", "kernel"}, kernel); }

  // One rounding of the output, and a few in the master dtype of numbers as large as its largest.
  void expect(const Tensor& tensor, const M& right, double at_least = 0) {
    const M actual = read(tensor);
    ASSERT_EQ(actual.size(), right.size());
    if (right.size() == 0) return;
    const double largest = std::max(at_least, right.cwiseAbs().maxCoeff());
    const double underflow = tensor.dtype() == Dtype::fp16 ? 0x1p-25 : 0;
    const double arithmetic = 32 * unit_roundoff(master) * largest + underflow;
    for (Index i = 0; i < right.size(); ++i) {
      ASSERT_NEAR(actual(i), right(i),
                  unit_roundoff(tensor.dtype()) * std::abs(right(i)) + arithmetic)
          << "element " << i << " of " << to_string(tensor.shape());
    }
  }

  Dtype working = std::get<Dtype>(GetParam());
  Dtype master = master_dtype(working);
  ThreadPool pool{3};
  std::unique_ptr<Device> device;
  int draws = 0;
};

inline auto every_device_and_dtype() {
  return testing::Combine(testing::Values(DeviceKind::cpu, DeviceKind::cuda),
                          testing::Values(Dtype::fp64, Dtype::fp32, Dtype::bf16, Dtype::fp16));
}

inline std::string name_of_test(const testing::TestParamInfo<EveryDevice::ParamType>& test) {
  const auto [device, dtype] = test.param;
  return std::string(name_of(device)).append("_").append(name_of(dtype));
}

}  // namespace parity
