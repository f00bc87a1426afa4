#include "compare/same_bits.h"

#include <bit>
#include <set>

#include <fmt/core.h>

namespace parity {
namespace {

// What each rank has of something that both runs record: a hash, or a number's bits.
using BitsByRank = std::map<int, std::uint64_t>;

std::map<TensorKey, BitsByRank> state_at(const Trace& trace, int step) {
  std::map<TensorKey, BitsByRank> state;
  for (const auto& [key, pieces] : trace.pieces(step)) {
    if (!is_state(key.kind)) continue;
    for (const StoredPiece& piece : pieces) state[key][piece.rank] += piece.hash;
  }
  return state;
}

std::map<int, std::map<Metric, BitsByRank>> curves_of(const Trace& trace) {
  std::map<int, std::map<Metric, BitsByRank>> curves;
  for (const auto& [step, rank, metric, value] : trace.logged_values()) {
    curves[step][metric][rank] = std::bit_cast<std::uint64_t>(value);
  }
  return curves;
}

// The keys that only one map has, or that the two give different values, in order.
template <class Key, class Value>
std::vector<Key> differing(const std::map<Key, Value>& a, const std::map<Key, Value>& b) {
  std::set<Key> keys;
  for (const auto& [key, value] : a) {
    if (!b.contains(key) || b.at(key) != value) keys.insert(key);
  }
  for (const auto& [key, value] : b) {
    if (!a.contains(key)) keys.insert(key);
  }
  return {keys.begin(), keys.end()};
}

}  // namespace

std::optional<Finding> first_difference(const Trace& run, const Trace& other,
                                        std::string_view other_name) {
  const auto finding = [&](Subject subject, std::string_view what, const BitsByRank& a,
                           const BitsByRank& b) {
    return Finding{
        std::move(subject),
        {fmt::format("{} is not bit for bit that of {}", what, other_name), differing(a, b)}};
  };
  auto curves = curves_of(run);
  auto other_curves = curves_of(other);
  for (const auto& [step, logged] : other_curves) curves.try_emplace(step);
  for (auto& [step, logged] : curves) {
    auto state = state_at(run, step);
    auto other_state = state_at(other, step);
    if (const auto keys = differing(state, other_state); !keys.empty()) {
      const TensorKey& key = keys.front();
      return finding(subject_of(Check::determinism, key), describe(key), state[key],
                     other_state[key]);
    }
    if (const auto metrics = differing(logged, other_curves[step]); !metrics.empty()) {
      const Metric metric = metrics.front();
      return finding({Check::determinism, step}, name_of(metric), logged[metric],
                     other_curves[step][metric]);
    }
  }
  return std::nullopt;
}

}  // namespace parity
