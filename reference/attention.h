#pragma once

#include "reference/operations.h"

// Attention on one sequence, a few queries at a time: the keys that none of them sees are left out.
namespace parity::reference {

// Queries [S, heads·d], keys and values [K, kv_heads·d]; or their gradients.
template <class P>
struct Qkv {
  Matrix<P> q, k, v;
};

// A part of the mask [S, K], outside which its rows are zero.
template <class P>
struct Band {
  Range queries, keys;
  Matrix<P> mask;

  auto of(const Matrix<P>& x) const {
    return x.block(queries.begin, keys.begin, queries.size, keys.size);
  }
};

template <class P>
std::vector<Band<P>> bands_of(const Matrix<P>& mask) {
  constexpr Index kQueries = 16;
  std::vector<Band<P>> bands;
  for (Index first = 0; first < mask.rows(); first += kQueries) {
    const auto rows = mask.middleRows(first, std::min(kQueries, mask.rows() - first));
    const Vector<P> seers = rows.colwise().sum();
    Index begin = 0;
    Index end = mask.cols();
    while (end > 1 && seers[end - 1] == 0) --end;
    while (begin + 1 < end && seers[begin] == 0) ++begin;
    bands.push_back(
        {{first, rows.rows()}, {begin, end - begin}, rows.middleCols(begin, end - begin)});
  }
  return bands;
}

// The softmax of each row over the columns where `mask` is 1, and zero elsewhere. A row with no
// such column is all zero.
template <class P>
Matrix<P> masked_softmax(Matrix<P> scores, const Matrix<P>& mask) {
  constexpr Scalar<P> kFarBelow = 1e30;
  const auto seen = mask.array();
  auto x = scores.array();
  for (Index i = 0; i < x.rows(); ++i)
    x.row(i) -= (x.row(i) + kFarBelow * (seen.row(i) - 1)).maxCoeff();
  x = seen * (seen * x).exp();
  for (Index i = 0; i < x.rows(); ++i) {
    if (const Scalar<P> sum = x.row(i).sum(); sum != 0) x.row(i) /= sum;
  }
  return scores;
}

template <class P>
struct Attended {
  Matrix<P> output;  // [S, heads·d]
  std::vector<Band<P>> bands;
  std::vector<Matrix<P>> dropout;        // [S, K] for each head, or none: 0 or 1 / (1 − rate)
  std::vector<Matrix<P>> probabilities;  // for each head, those of each band

  Matrix<P> dropped(Matrix<P> x, Index head, const Band<P>& band) const {
    if (!dropout.empty()) x.array() *= band.of(dropout[head]).array();
    return x;
  }
};

// One head's part of [positions, heads·d].
auto part_of(auto& x, Range positions, Index head, Index d) {
  return x.block(positions.begin, head * d, positions.size, d);
}

// Grouped-query attention: consecutive query heads share one key/value head.
template <class P>
Attended<P> attention(const Qkv<P>& x, Index d, const Matrix<P>& mask,
                      std::vector<Matrix<P>> dropout = {}) {
  const Index group = x.q.cols() / x.k.cols();
  const auto scale = static_cast<Scalar<P>>(1 / std::sqrt(static_cast<double>(d)));
  Attended<P> y{Matrix<P>::Zero(x.q.rows(), x.q.cols()), bands_of<P>(mask), std::move(dropout)};
  for (Index head = 0; head < x.q.cols() / d; ++head) {
    const Matrix<P> kt = x.k.middleCols(head / group * d, d).transpose();
    for (const Band<P>& band : y.bands) {
      const auto q = part_of(x.q, band.queries, head, d);
      const auto v = part_of(x.v, band.keys, head / group, d);
      Matrix<P> scores = product(q, kt.middleCols(band.keys.begin, band.keys.size));
      scores *= scale;
      const auto& p = y.probabilities.emplace_back(masked_softmax<P>(std::move(scores), band.mask));
      add_product(part_of(y.output, band.queries, head, d), y.dropped(p, head, band), v);
    }
  }
  y.output = P::round(std::move(y.output));
  return y;
}

// Like FlashAttention, this takes Σⱼ pᵢⱼ dpᵢⱼ from the rounded output, as dyᵢ · yᵢ.
template <class P>
Qkv<P> attention_backward(const Matrix<P>& doutput, const Qkv<P>& x, const Attended<P>& y,
                          Index d) {
  const Index group = x.q.cols() / x.k.cols();
  const auto scale = static_cast<Scalar<P>>(1 / std::sqrt(static_cast<double>(d)));
  Matrix<P> dq = Matrix<P>::Zero(x.q.rows(), x.q.cols());
  Matrix<P> dk = Matrix<P>::Zero(x.k.rows(), x.k.cols());
  Matrix<P> dv = dk;
  auto probabilities = y.probabilities.begin();
  for (Index head = 0; head < x.q.cols() / d; ++head) {
    const Matrix<P> vt = x.v.middleCols(head / group * d, d).transpose();
    for (const Band<P>& band : y.bands) {
      const auto own = [&](auto& all) { return part_of(all, band.queries, head, d); };
      const auto shared = [&](auto& all) { return part_of(all, band.keys, head / group, d); };
      const Matrix<P>& p = *probabilities++;
      const auto dy = own(doutput);
      const Vector<P> mean_dp = dy.cwiseProduct(own(y.output)).rowwise().sum();

      Matrix<P> dscores =
          y.dropped(product(dy, vt.middleCols(band.keys.begin, band.keys.size)), head, band);
      for (Index i = 0; i < p.rows(); ++i)
        dscores.row(i) = scale * p.row(i).array() * (dscores.row(i).array() - mean_dp[i]);
      add_product(own(dq), dscores, shared(x.k));
      add_product(shared(dk), dscores.transpose(), own(x.q));
      add_product(shared(dv), y.dropped(p, head, band).transpose(), dy);
    }
  }
  return {P::round(std::move(dq)), P::round(std::move(dk)), P::round(std::move(dv))};
}

}  // namespace parity::reference
