#include "core/precision.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace parity {
namespace {

struct Storage {
  Dtype working;
  Dtype master;
  Dtype rounds_like;
};

constexpr std::array<Storage, kPrecisionNames.size()> kStorage{{
    {Dtype::fp64, Dtype::fp64, Dtype::fp64},
    {Dtype::fp32, Dtype::fp32, Dtype::fp32},
    {Dtype::fp32, Dtype::fp32, Dtype::fp16},
    {Dtype::fp16, Dtype::fp32, Dtype::fp16},
    {Dtype::bf16, Dtype::fp32, Dtype::bf16},
}};

const Storage& storage_of(Precision precision) { return kStorage.at(static_cast<int>(precision)); }

}  // namespace

std::string_view name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<int>(precision));
}
std::string_view name_of(Role role) { return kRoleNames.at(static_cast<int>(role)); }

std::optional<Precision> precision_named(std::string_view name) {
  const auto* const found = std::ranges::find(kPrecisionNames, name);
  if (found == kPrecisionNames.end()) return std::nullopt;
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

Precision precision_of(Dtype working) { return precision_named(name_of(working)).value(); }
Dtype working_dtype(Precision precision) { return storage_of(precision).working; }
Dtype master_dtype(Precision precision) { return storage_of(precision).master; }
double unit_roundoff(Precision precision) {
  return unit_roundoff(storage_of(precision).rounds_like);
}

Dtype dtype_of(Role role, Dtype working) {
  if (role == Role::activation || role == Role::stage_output) return working;
  return role == Role::total ? Dtype::fp64 : master_dtype(working);
}

void NormOfMany::add(std::span<const double> tensor) {
  constexpr double kLanes = 8;  // of a vector register, each with a sum of its own
  const double sum = std::transform_reduce(tensor.begin(), tensor.end(), tensor.begin(), 0.0);
  squares_ += sum;
  if (!(sum > 0)) return;

  // A square under half a spacing of its lane's sum is lost. The roundings of larger ones cancel.
  const double half_spacing = unit_roundoff(Dtype::fp32) * sum / kLanes;
  const auto lost = [half_spacing](double x) {
    const double share = x * x / half_spacing;
    return std::min(share, 1 / (share * share));
  };
  const double by_chance = std::sqrt(static_cast<double>(tensor.size()));
  error_ += half_spacing *
            std::transform_reduce(tensor.begin(), tensor.end(), by_chance, std::plus(), lost);
}

double NormOfMany::value() const { return std::sqrt(squares_); }

double NormOfMany::relative_fp32_error() const {
  return std::isnormal(squares_) ? error_ / squares_ / 2 : 0;
}

}  // namespace parity
