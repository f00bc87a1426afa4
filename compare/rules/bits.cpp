#include "compare/rules/bits.h"

#include <algorithm>

#include <fmt/core.h>

namespace parity {
namespace {

auto hashes_of(const std::vector<StoredPiece>& pieces) {
  std::map<std::tuple<int, int, Box>, std::uint64_t> hashes;
  for (const StoredPiece& piece : pieces) hashes[{piece.rank, piece.term, piece.box}] = piece.hash;
  return hashes;
}

}  // namespace

bool are_cut_alike(const std::vector<StoredPiece>& a, const std::vector<StoredPiece>& b) {
  const auto same_place = [](const auto& x, const auto& y) { return x.first == y.first; };
  return std::ranges::equal(hashes_of(a), hashes_of(b), same_place);
}

bool judge_bits(StepRecord& record, const TensorSpec& spec, const Bits& bits,
                Judgement& judgement) {
  const auto hash = record.hash(spec);
  if (!hash) return false;
  std::set<int> ranks;
  if (const auto& pieces = record.index().at(spec.key); are_cut_alike(pieces, bits.pieces)) {
    const auto expected = hashes_of(bits.pieces);
    for (const auto& [place, own] : hashes_of(pieces)) {
      if (own != expected.at(place)) ranks.insert(std::get<0>(place));
    }
  }
  const bool same = hash == bits.hash && ranks.empty();
  const auto explain = [&]() -> Explanation {
    return {fmt::format("{} is not {}", describe(spec.key), bits.origin),
            {ranks.begin(), ranks.end()}};
  };
  const Subject subject = subject_of(bits.check, spec.key);
  if (bits.check == Check::determinism)
    return judgement.measure(subject, {Rule::bits, same ? 0.0 : 1.0, 0}, explain);
  if (!same) judgement.fail({subject, explain()});
  return same;
}

}  // namespace parity
