#include "compare/distance.h"

#include <algorithm>
#include <cmath>

#include "compare/assembly.h"
#include "compare/logged_curves.h"
#include "compare/rules/tensor.h"
#include "compare/same_bits.h"

namespace parity {
namespace {

// Gives false to stop.
using DistanceVisitor = std::function<bool(int step, std::string_view kind, double distance)>;

// Each piece counts, so that a wrong replica does too.
double distance_of_pieces(const Trace& run, const std::vector<StoredPiece>& pieces,
                          const Array& whole) {
  std::vector<double> own;
  std::vector<double> others;
  for (const StoredPiece& piece : pieces) {
    const Array values = widen(run.values(piece));
    own.insert(own.end(), values.values.begin(), values.values.end());
    for_each_run(piece.box, [&](Index first, Index /*local*/, Index length) {
      std::copy_n(whole.values.begin() + first, length, std::back_inserter(others));
    });
  }
  return relative_error(own, others);
}

void for_each_distance(const Trace& run, const Trace& other, const DistanceVisitor& visit) {
  for (const int step : other.steps()) {
    Judgement unheard;
    StepRecord own(run, step, unheard);
    StepRecord others(other, step, unheard);
    for (const auto& [key, pieces] : own.index()) {
      const auto twins = others.index().find(key);
      if (twins == others.index().end() ||
          std::ranges::equal(pieces, twins->second, {}, &StoredPiece::hash, &StoredPiece::hash)) {
        continue;
      }
      const TensorSpec spec{key, twins->second.front().dtype, twins->second.front().box.global};
      const auto whole = others.values(spec);
      const auto sum = own.values(spec);
      const double distance = !whole || !sum ? HUGE_VAL
                              : pieces.front().terms > 1
                                  ? relative_error(sum->array.values, whole->array.values)
                                  : distance_of_pieces(run, pieces, whole->array);
      if (!visit(step, name_of(key.kind), distance)) return;
    }
  }
  Curves curves = log_of(other).curves;
  for (const auto& [step, rank, metric, value] : run.logged_values()) {
    if (!visit(step, name_of(metric), relative_error(value, curves[metric][step]))) return;
  }
}

}  // namespace

Distances distances_between(const Trace& run, const Trace& other) {
  Distances distances;
  for_each_distance(run, other, [&](int step, std::string_view kind, double distance) {
    distances[{step, kind}] = std::max(distances[{step, kind}], distance);
    return true;
  });
  return distances;
}

Change change_from(const Trace& other, const Trace& run, const Distances& round_off) {
  if (!run.complete()) return Change::beyond;
  if (!first_difference(Run{log_of(run), &run}, Run{log_of(other), &other}, ""))
    return Change::none;
  bool is_close = true;
  for_each_distance(run, other, [&](int step, std::string_view kind, double distance) {
    const auto allowed = round_off.find({step, kind});
    is_close = distance <= (allowed == round_off.end() ? 0 : allowed->second);
    return is_close;
  });
  return is_close ? Change::round_off : Change::beyond;
}

}  // namespace parity
