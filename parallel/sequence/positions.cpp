#include "parallel/sequence/positions.h"

#include <algorithm>

namespace parity {

Positions Positions::zigzag(Index length, int ranks, int index) {
  if (ranks == 1) return all(length);
  const Index chunks = 2 * Index{ranks};
  return Positions({chunk(length, chunks, index), chunk(length, chunks, chunks - 1 - index)});
}

Positions Positions::part(int parts, int index) const {
  const Range wanted = chunk(size(), parts, index);
  std::vector<Range> runs;
  for (const Range& run : runs_) {
    const Index before = count_below(run.begin);
    const Index begin = std::max<Index>(wanted.begin - before, 0);
    const Index end = std::min(wanted.end() - before, run.size);
    if (begin < end) runs.push_back({run.begin + begin, end - begin});
  }
  return Positions(std::move(runs));
}

std::vector<Index> Positions::list() const {
  std::vector<Index> positions;
  for (const Range& run : runs_) {
    for (Index position = run.begin; position < run.end(); ++position)
      positions.push_back(position);
  }
  return positions;
}

Index Positions::size() const { return runs_.empty() ? 0 : count_below(runs_.back().end()); }

Index Positions::count_below(Index position) const {
  Index count = 0;
  for (const Range& run : runs_) count += std::clamp<Index>(position - run.begin, 0, run.size);
  return count;
}

}  // namespace parity
