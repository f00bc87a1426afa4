#include "compare/same_bits.h"

#include <algorithm>
#include <bit>
#include <set>

#include <fmt/core.h>

namespace parity {
namespace {

// What each rank has of something that both runs record: a hash, or a number's bits.
using BitsByRank = std::map<int, std::uint64_t>;

struct InFlow {
  std::pair<Kind, int> order;
  TensorKey key;

  friend auto operator<=>(const InFlow&, const InFlow&) = default;
};

// The backward pass goes through the blocks from the last, and recomputes each just before.
InFlow in_flow(const Piece& piece) {
  const Kind kind = piece.key.kind;
  const bool backward = kind == Kind::activation_gradient || kind == Kind::gradient ||
                        (kind == Kind::activation && piece.key.occurrence > 0);
  return {backward ? std::pair(Kind::gradient, -piece.place) : std::pair(kind, piece.place),
          piece.key};
}

bool has_pass(const PieceIndex& index) {
  return std::ranges::any_of(index, [](const auto& entry) { return !is_state(entry.first.kind); });
}

std::map<InFlow, BitsByRank> bits_of(const PieceIndex& index, bool with_pass) {
  std::map<InFlow, BitsByRank> bits;
  for (const auto& [key, pieces] : index) {
    if (!with_pass && !is_state(key.kind)) continue;
    BitsByRank& by_rank = bits[in_flow(*std::ranges::min_element(pieces, {}, &Piece::place))];
    for (const StoredPiece& piece : pieces) by_rank[piece.rank] += piece.hash;
  }
  return bits;
}

std::map<InFlow, std::uint64_t> bits_of_wholes(const PieceIndex& index) {
  std::map<InFlow, std::uint64_t> bits;
  for (const auto& [key, pieces] : index) {
    if (pieces.front().terms > 1) continue;
    std::map<Box, std::uint64_t> distinct;
    for (const StoredPiece& piece : pieces) distinct[piece.box] = piece.hash;
    std::uint64_t& whole = bits[in_flow(*std::ranges::min_element(pieces, {}, &Piece::place))];
    for (const auto& [box, hash] : distinct) whole += hash;
  }
  return bits;
}

Curves logged_in(const Trace& trace) {
  Curves curves;
  for (const LoggedValue& one : trace.logged_values()) curves[one.metric][one.step] = one.value;
  return curves;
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
    const PieceIndex pieces = run.pieces(step);
    const PieceIndex other_pieces = other.pieces(step);
    const bool with_pass = has_pass(pieces) && has_pass(other_pieces);
    auto bits = bits_of(pieces, with_pass);
    auto other_bits = bits_of(other_pieces, with_pass);
    if (const auto tensors = differing(bits, other_bits); !tensors.empty()) {
      const InFlow& first = tensors.front();
      return finding(subject_of(Check::determinism, first.key), describe(first.key), bits[first],
                     other_bits[first]);
    }
    if (const auto metrics = differing(logged, other_curves[step]); !metrics.empty()) {
      const Metric metric = metrics.front();
      return finding({Check::determinism, step}, name_of(metric), logged[metric],
                     other_curves[step][metric]);
    }
  }
  return std::nullopt;
}

std::optional<Finding> first_difference_across_layouts(const Trace& run, const Trace& other,
                                                       std::string_view other_name) {
  auto in_curves = first_difference(logged_in(run), logged_in(other), other_name);
  for (const int step : run.steps()) {
    if (in_curves && in_curves->subject.step < step) break;
    std::map<TensorKey, std::uint64_t> others;
    for (const auto& [tensor, hash] : bits_of_wholes(other.pieces(step))) others[tensor.key] = hash;
    for (const auto& [tensor, hash] : bits_of_wholes(run.pieces(step))) {
      const auto twin = others.find(tensor.key);
      if (twin == others.end() || twin->second == hash) continue;
      return Finding{
          subject_of(Check::determinism, tensor.key),
          {fmt::format("{} is not bit for bit that of {}", describe(tensor.key), other_name)}};
    }
  }
  return in_curves;
}

std::optional<Finding> first_difference(const Curves& run, const Curves& other,
                                        std::string_view other_name) {
  std::optional<Finding> first;
  for (const Metric metric : kMetrics) {
    const auto [here, there] = std::ranges::mismatch(run[metric], other[metric]);
    if (here == run[metric].end() && there == other[metric].end()) continue;
    const int step = here == run[metric].end() ? there->first : here->first;
    if (first && first->subject.step <= step) continue;
    first = {{Check::determinism, step},
             {fmt::format("{} is not that of {}", name_of(metric), other_name)}};
  }
  return first;
}

}  // namespace parity
