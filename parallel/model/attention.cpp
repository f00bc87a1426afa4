#include "parallel/model/attention.h"

#include <fmt/core.h>

namespace parity {

Attention::Attention(const Scope& scope, const ModelConfig& sizes, std::uint64_t seed,
                     MaskRule rule)
    : rank_(scope.rank),
      sequence_(scope.sequence),
      name_(scope.name),
      heads_(sizes.num_attention_heads),
      dropout_rate_(sizes.attention_dropout),
      seed_(seed),
      rule_(std::move(rule)) {}

Attention::Saved Attention::forward(const Tensor& q, KeyBlocks blocks,
                                    const Microbatch& microbatch) {
  const Shape per_query{q.shape()[0], q.shape()[2], q.shape()[1]};
  const int pass = static_cast<int>(blocks.size()) - 1;
  Saved saved{.q = q, .blocks = std::move(blocks)};
  for (int block = 0; block <= pass; ++block) {
    sequence_.keys().forward(name_, saved.blocks[block]->own,
                             [&](const KeyValues& keys, const Positions& at) {
                               const kernel::Attention part{q,
                                                            keys.k,
                                                            keys.v,
                                                            rank_.empty_like(q),
                                                            rank_.empty(rank_.master(), per_query),
                                                            mask(microbatch, {pass, block, at}),
                                                            rank_.order()};
                               rank_.launch({name_, "attention"}, part);
                               merge(saved, part);
                             });
  }
  saved.out = rank_.cast({name_, "round_attention"}, saved.out, q.dtype());
  return saved;
}

// In the master dtype, so that round-off does not grow with the number of parts.
void Attention::merge(Saved& so_far, const kernel::Attention& more) {
  if (!so_far.out) {
    so_far.out = more.out;
    so_far.log_sum_exp = more.log_sum_exp;
    return;
  }
  const Site widening{name_, "widen_attention"};
  const kernel::MergeAttention both{
      rank_.cast(widening, so_far.out, rank_.master()), so_far.log_sum_exp,
      rank_.cast(widening, more.out, rank_.master()),   more.log_sum_exp,
      rank_.empty(rank_.master(), more.out.shape()),    rank_.empty_like(more.log_sum_exp)};
  rank_.launch({name_, "merge_attention"}, both);
  so_far.out = both.out;
  so_far.log_sum_exp = both.log_sum_exp;
}

Tensor Attention::backward(const Tensor& dout, const Saved& saved, const Microbatch& microbatch) {
  const int pass = static_cast<int>(saved.blocks.size()) - 1;
  Tensor dq;
  for (int block = 0; block <= pass; ++block) {
    auto& [own, gradient] = *saved.blocks[block];
    const KeyValues partials =
        sequence_.keys().backward(name_, own, [&](const KeyValues& keys, const Positions& at) {
          const kernel::AttentionGradient part{
              {saved.q, keys.k, keys.v, saved.out, saved.log_sum_exp,
               mask(microbatch, {pass, block, at})},
              dout,
              rank_.empty_like(dout),
              empty_partial(rank_, keys.k.dtype(), keys.k.shape()),
              empty_partial(rank_, keys.v.dtype(), keys.v.shape())};
          launch_terms(rank_, {name_, "attention_gradient"}, part, sequence_.chunk());
          const auto wide = [&](const Tensor& x) {
            return rank_.cast({name_, "widen_query_gradient"}, x, rank_.master());
          };
          dq = dq ? rank_.add({name_, "add_query_gradients"}, wide(dq), wide(part.dq)) : part.dq;
          return KeyValues{part.dk, part.dv};
        });
    const Tensor dk = total_of(rank_, name_, partials.k, own.k.dtype(), own.k.shape());
    const Tensor dv = total_of(rank_, name_, partials.v, own.v.dtype(), own.v.shape());
    const Site site{name_, "add_key_gradients"};
    gradient = gradient.k
                   ? KeyValues{rank_.add(site, gradient.k, dk), rank_.add(site, gradient.v, dv)}
                   : KeyValues{dk, dv};
  }
  return rank_.cast({name_, "round_query_gradient"}, dq, dout.dtype());
}

kernel::AttentionMask Attention::mask(const Microbatch& microbatch, const KeySet& keys) {
  kernel::AttentionMask mask = rule_(microbatch, keys);
  if (dropout_rate_ > 0 && microbatch.trains()) mask.dropout = dropout(microbatch, keys);
  return mask;
}

// This rank's part of a global tensor [rows, heads, queries, keys], so every layout drops the same.
Tensor Attention::dropout(const Microbatch& microbatch, const KeySet& keys) {
  const Index length = sequence_.length();
  const Range rows = microbatch.rows();
  const Range heads = rank_.tp().share(heads_);
  const Positions& queries = sequence_.inside();
  const Shape shape{rows.size, heads.size, queries.size(), keys.positions.size()};

  const Tensor row_starts =
      rank_.feed_indices({name_, "dropout_rows"}, shape.without_columns(), [&] {
        std::vector<Index> starts;
        for (Index row = rows.begin; row < rows.end(); ++row) {
          for (Index head = heads.begin; head < heads.end(); ++head) {
            for (const Index query : queries.list()) {
              starts.push_back(((row * heads_ + head) * length + query) * (keys.pass + 1) * length);
            }
          }
        }
        return starts;
      });
  const Tensor columns = rank_.feed_indices({name_, "dropout_columns"}, {shape.columns()}, [&] {
    std::vector<Index> positions = keys.positions.list();
    for (Index& position : positions) position += keys.block * length;
    return positions;
  });

  const Random random(seed_, fmt::format("{} dropout {}", name_, keys.pass), rank_.step());
  const kernel::DropoutMask draw{row_starts, columns, rank_.empty(rank_.master(), shape),
                                 random.key(), dropout_rate_};
  rank_.launch({name_, "dropout_mask"}, draw);
  return draw.out;
}

}  // namespace parity
