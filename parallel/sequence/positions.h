#pragma once

#include <vector>

#include "core/shape.h"

namespace parity {

// Some positions of a row, ascending. A tensor holds them side by side along dimension 1.
class Positions {
 public:
  static Positions all(Index length) { return Positions({{0, length}}); }

  // Of 2 · ranks equal chunks, the index-th from the front and from the back. Late queries see
  // more keys than early ones, so this gives all the ranks equal work.
  static Positions zigzag(Index length, int ranks, int index);

  // The index-th of equal parts of these.
  Positions part(int parts, int index) const;

  const std::vector<Range>& runs() const { return runs_; }
  std::vector<Index> list() const;
  Index size() const;

  // How many of these lie before `position`: its own index, if it is one of them.
  Index count_below(Index position) const;
  bool contains(Index position) const { return count_below(position + 1) > count_below(position); }

  friend auto operator<=>(const Positions&, const Positions&) = default;

 private:
  explicit Positions(std::vector<Range> runs) : runs_(std::move(runs)) {}

  std::vector<Range> runs_;
};

}  // namespace parity
