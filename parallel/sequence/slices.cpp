#include "parallel/sequence/slices.h"

namespace parity {

Tensor part_of(const Tensor& stacked, Index part, Index parts) {
  const Shape shape = stacked.shape().with(0, stacked.shape()[0] / parts);
  return stacked.view(part * shape.elements(), shape);
}

Tensor slice(Rank& rank, const Site& site, const Tensor& x, Range range) {
  Tensor out = rank.empty(x.dtype(), x.shape().with(1, range.size));
  rank.launch(site, kernel::CopyRange{x, out, range, 0});
  return out;
}

Tensor concatenate(Rank& rank, const Site& site, const std::vector<Tensor>& parts) {
  const Shape& each = parts.front().shape();
  Tensor out = rank.empty(parts.front().dtype(), each.with(1, each[1] * std::ssize(parts)));
  for (Index i = 0; i < std::ssize(parts); ++i) {
    rank.launch(site, kernel::CopyRange{parts[i], out, {0, each[1]}, i * each[1]});
  }
  return out;
}

Tensor stack(Rank& rank, const Site& site, const Tensor& x, const std::vector<Positions>& parts) {
  const Index n = std::ssize(parts);
  Tensor stacked =
      rank.empty(x.dtype(), x.shape().with(0, x.shape()[0] * n).with(1, x.shape()[1] / n));
  for (Index i = 0; i < n; ++i) {
    for (const Range& run : parts[i].runs()) {
      rank.launch(
          site, kernel::CopyRange{x, part_of(stacked, i, n), run, parts[i].count_below(run.begin)});
    }
  }
  return stacked;
}

Tensor unstack(Rank& rank, const Site& site, const Tensor& stacked,
               const std::vector<Positions>& parts) {
  const Index n = std::ssize(parts);
  const Shape& shape = stacked.shape();
  Tensor x = rank.empty(stacked.dtype(), shape.with(0, shape[0] / n).with(1, shape[1] * n));
  for (Index i = 0; i < n; ++i) {
    for (const Range& run : parts[i].runs()) {
      const Range from{parts[i].count_below(run.begin), run.size};
      rank.launch(site, kernel::CopyRange{part_of(stacked, i, n), x, from, run.begin});
    }
  }
  return x;
}

Tensor empty_stack(Rank& rank, const Tensor& part, int parts) {
  return rank.empty(part.dtype(), part.shape().with(0, parts * part.shape()[0]));
}

Tensor in_slots(Rank& rank, const Site& site, const std::vector<Tensor>& vectors) {
  std::vector<Tensor> by_token;
  for (const Tensor& x : vectors) by_token.push_back(x.reshaped({x.rows(), 1, x.columns()}));
  const Shape& each = vectors.front().shape();
  return concatenate(rank, site, by_token)
      .reshaped({each[0], each[1], std::ssize(vectors), each[2]});
}

Tensor slot_of(Rank& rank, const Site& site, const Tensor& x, Index slot) {
  const Shape& shape = x.shape();
  const Tensor by_token = x.reshaped({shape[0] * shape[1], shape[2], shape[3]});
  return slice(rank, site, by_token, {slot, 1}).reshaped({shape[0], shape[1], shape[3]});
}

}  // namespace parity
