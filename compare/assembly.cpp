#include "compare/assembly.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/text.h"

namespace parity {
namespace {

template <class Chosen>
std::vector<int> ranks_of(const std::vector<StoredPiece>& pieces, Chosen chosen) {
  std::set<int> ranks;
  for (const StoredPiece& piece : pieces) {
    if (chosen(piece)) ranks.insert(piece.rank);
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace

std::vector<int> Assembled::ranks_holding(const std::function<bool(Index)>& chosen) const {
  return ranks_of(pieces, [&](const StoredPiece& piece) {
    bool holds = false;
    for_each_run(piece.box, [&](Index global, Index /*local*/, Index length) {
      for (Index i = 0; i < length && !holds; ++i) holds = chosen(global + i);
    });
    return holds;
  });
}

StepRecord::StepRecord(const Trace& trace, int step, Judgement& judgement)
    : trace_(trace), step_(step), judgement_(judgement), index_(trace.pieces(step)) {}

Coverage::Agreement& StepRecord::agreement_of(const TensorKey& key) {
  return judgement_.coverage().agreement[std::string(name_of(key.kind))];
}

void StepRecord::fail(Check check, const TensorKey& key, const std::string& fault,
                      std::vector<int> ranks) {
  Explanation explanation{describe(key) + " " + fault, std::move(ranks)};
  if (check == Check::replica) explanation.patterns = {"replicas differ"};
  if (check == Check::shape) ++agreement_of(key).wrong_shape;
  if (check == Check::dtype) ++agreement_of(key).wrong_dtype;
  judgement_.fail({subject_of(check, key), std::move(explanation)});
}

void StepRecord::check_dtypes(const TensorSpec& spec, const std::vector<StoredPiece>& pieces) {
  const auto is_wrong = [&](const StoredPiece& piece) { return piece.dtype != spec.dtype; };
  const auto wrong = std::ranges::find_if(pieces, is_wrong);
  if (wrong == pieces.end()) return;
  fail(Check::dtype, spec.key,
       fmt::format("is {}, but must be {}", name_of(wrong->dtype), name_of(spec.dtype)),
       ranks_of(pieces, is_wrong));
}

bool StepRecord::check_boxes(const TensorSpec& spec, const std::vector<StoredPiece>& pieces) {
  const auto fault_of = [&](const StoredPiece& piece) -> std::string {
    if (piece.box.global != spec.shape) {
      return fmt::format("has the shape {}, but must have {}", to_string(piece.box.global),
                         to_string(spec.shape));
    }
    if (!piece.box.lies_inside()) {
      return fmt::format("has a piece of {} at {}, outside its shape {}",
                         to_string(piece.box.extent), to_string(piece.box.offset),
                         to_string(spec.shape));
    }
    if (piece.terms != pieces.front().terms || piece.term < 0 || piece.term >= piece.terms) {
      return fmt::format("is a sum of {}, but a piece is term {} of {}",
                         counted(pieces.front().terms, "term"), piece.term, piece.terms);
    }
    return {};
  };
  const auto is_wrong = [&](const StoredPiece& piece) { return !fault_of(piece).empty(); };
  const auto wrong = std::ranges::find_if(pieces, is_wrong);
  if (wrong == pieces.end()) return true;
  fail(Check::shape, spec.key, fault_of(*wrong), ranks_of(pieces, is_wrong));
  return false;
}

StepRecord::Parts StepRecord::check_replicas(const TensorSpec& spec,
                                             const std::vector<StoredPiece>& pieces) {
  std::map<std::pair<int, Box>, const StoredPiece*> firsts;
  std::set<int> differing;
  const Box* example = nullptr;
  for (const StoredPiece& piece : pieces) {
    const StoredPiece*& first = firsts.try_emplace({piece.term, piece.box}, &piece).first->second;
    if (piece.hash != first->hash) {
      differing.insert({first->rank, piece.rank});
      if (example == nullptr) example = &piece.box;
    } else if (!first->position) {
      first = piece.position ? &piece : first;  // only one of equal copies may have the values
    }
  }
  if (example != nullptr) {
    fail(spec.key.kind == Kind::buffer ? Check::buffer : Check::replica, spec.key,
         fmt::format("has copies of {} that must be equal, and are not", to_string(*example)),
         {differing.begin(), differing.end()});
  }
  Parts parts;
  for (const auto& [place, piece] : firsts) parts.push_back(piece);
  return parts;
}

bool StepRecord::check_cover(const TensorSpec& spec, const Parts& parts, int term) {
  Index absent = spec.shape.elements();
  std::vector<char> covered(absent);
  for (const StoredPiece* piece : parts) {
    if (piece->term != term) continue;
    bool overlaps = false;
    for_each_run(piece->box, [&](Index global, Index /*local*/, Index length) {
      const auto run = std::span(covered).subspan(global, length);
      overlaps =
          overlaps || std::string_view(run.data(), run.size()).find(1) != std::string_view::npos;
      std::ranges::fill(run, 1);
      absent -= length;
    });
    if (!overlaps) continue;
    fail(Check::shape, spec.key,
         fmt::format("has a piece {} that partly overlaps another", to_string(piece->box)),
         {piece->rank});
    return false;
  }
  if (absent == 0) return true;
  const int terms = parts.front()->terms;
  const Index first = std::ranges::find(covered, 0) - covered.begin();
  fail(Check::missing, spec.key,
       fmt::format("lacks {} of {} elements{}, the first at {}", absent, covered.size(),
                   terms > 1 ? fmt::format(" in term {} of {}", term, terms) : "",
                   to_string(position_of(first, spec.shape))),
       {});
  return false;
}

std::optional<StepRecord::Parts> StepRecord::inspect(const TensorSpec& spec) {
  const auto found = index_.find(spec.key);
  if (found == index_.end()) {
    fail(Check::missing, spec.key, "was not recorded by any rank", {});
    return std::nullopt;
  }
  const std::vector<StoredPiece>& pieces = found->second;
  ++agreement_of(spec.key).checked;
  for (const StoredPiece& piece : pieces)
    agreement_of(spec.key).dtypes.emplace(name_of(piece.dtype));
  check_dtypes(spec, pieces);
  if (!check_boxes(spec, pieces)) return std::nullopt;
  Parts parts = check_replicas(spec, pieces);
  for (int term = 0; term < pieces.front().terms; ++term) {
    if (!check_cover(spec, parts, term)) return std::nullopt;
  }
  return parts;
}

std::optional<StepRecord::Parts> StepRecord::parts_of(const TensorSpec& spec) {
  if (!inspected_.contains(spec.key)) inspected_[spec.key] = inspect(spec);
  return inspected_[spec.key];
}

std::optional<std::uint64_t> StepRecord::hash(const TensorSpec& spec) {
  const auto parts = parts_of(spec);
  if (!parts) return std::nullopt;
  std::uint64_t sum = 0;
  for (const StoredPiece* piece : *parts) sum += piece->hash;
  return sum;
}

std::optional<Assembled> StepRecord::values(const TensorSpec& spec) {
  if (spec.is_zero_if_absent && !index_.contains(spec.key))
    return Assembled{spec.key, Array::zeros(spec.shape)};
  const auto parts = parts_of(spec);
  if (!parts) return std::nullopt;
  Assembled tensor{spec.key, Array::zeros(spec.shape), index_.at(spec.key)};
  for (const StoredPiece* piece : *parts) {
    if (!piece->position) {
      // Of copies that differ, which has been reported, only another may have its values.
      if (trace_.is_hooked() && judgement_.count() > 0) return std::nullopt;
      fail(Check::missing, spec.key, "was recorded as a hash, without its values", {piece->rank});
      return std::nullopt;
    }
    add_to(tensor.array, piece->box, trace_.values(*piece));
  }
  return tensor;
}

bool StepRecord::has_values(Kind kind) const {
  const auto first = index_.lower_bound({step_, kind});
  return first != index_.end() && first->first.kind == kind && first->second.front().position;
}

std::optional<double> StepRecord::norm(TensorSpec spec) {
  if (!index_.contains(spec.key)) return std::nullopt;
  spec.dtype = index_.at(spec.key).front().dtype;
  const auto parts = parts_of(spec);
  if (!parts) return std::nullopt;
  double sum = 0;
  for (const StoredPiece* piece : *parts) {
    const auto squares = trace_.squares(*piece);
    if (!squares || piece->terms > 1) return std::nullopt;
    sum += *squares;
  }
  return std::sqrt(sum);
}

std::vector<int> StepRecord::ranks_not_finite(const TensorKey& key) const {
  if (!index_.contains(key)) return {};
  return ranks_of(index_.at(key), [&](const StoredPiece& piece) {
    return !std::isfinite(trace_.squares(piece).value_or(0));
  });
}

void StepRecord::require_ranks(int world) {
  std::set<int> silent;
  for (int rank = 0; rank < world; ++rank) silent.insert(rank);
  for (const auto& [key, pieces] : index_) {
    for (const StoredPiece& piece : pieces) silent.erase(piece.rank);
  }
  if (silent.empty()) return;
  const std::vector<int> ranks(silent.begin(), silent.end());
  const Subject subject{Check::missing, step_};
  judgement_.fail({subject, {describe_ranks(ranks) + " recorded no tensor in this step", ranks}});
}

void StepRecord::reject_unexpected(std::string_view expected,
                                   const std::function<bool(Kind)>& among) {
  for (const auto& [key, pieces] : index_) {
    if (inspected_.contains(key) || !among(key.kind)) continue;
    fail(Check::shape, key, fmt::format("was recorded, but {} has no such tensor", expected),
         ranks_of(pieces, [](const StoredPiece& /*piece*/) { return true; }));
  }
}

}  // namespace parity
