#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string_view>

namespace parity {

enum class Metric : std::uint8_t { loss, grad_norm, val_loss };

inline constexpr std::array kMetrics{Metric::loss, Metric::grad_norm, Metric::val_loss};
inline constexpr std::array<std::string_view, 3> kMetricNames{"loss", "grad_norm", "val_loss"};

inline std::string_view name_of(Metric metric) { return kMetricNames.at(static_cast<int>(metric)); }

using Curve = std::map<int, double>;  // by step, counted from 1

class Curves {
 public:
  Curve& operator[](Metric metric) { return curves_.at(static_cast<int>(metric)); }
  const Curve& operator[](Metric metric) const { return curves_.at(static_cast<int>(metric)); }

  friend bool operator==(const Curves&, const Curves&) = default;

 private:
  std::array<Curve, kMetrics.size()> curves_;
};

}  // namespace parity
