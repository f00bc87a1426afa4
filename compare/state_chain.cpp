#include "compare/state_chain.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/hash.h"

namespace parity {

void StateChain::start_from(Kind kind, const std::string& name, std::uint64_t hash,
                            std::string origin) {
  links_[{kind, name}] = {hash, std::move(origin)};
}

void StateChain::check_start(StepRecord& record, const TensorSpec& spec, Judgement& judgement) {
  const auto hash = record.hash(spec);
  Link& link = links_[{spec.key.kind, spec.key.name}];
  if (hash && link.hash && hash != link.hash) {
    judgement.fail({subject_of(Check::state, spec.key),
                    {fmt::format("{} is not {}", describe(spec.key), link.origin)}});
  }
  if (hash) link.hash = hash;
}

bool StateChain::remember_end(StepRecord& record, const TensorSpec& spec) {
  const Kind start =
      kStartState.at(std::ranges::find(kEndState, spec.key.kind) - kEndState.begin());
  Link& link = links_[{start, spec.key.name}];
  const auto before = link.hash;
  link = {record.hash(spec), fmt::format("what step {} left", spec.key.step)};
  return !before || !link.hash || before == link.hash;
}

std::uint64_t StateChain::digest(std::uint64_t hash) const {
  for (const auto& [key, link] : links_) {
    if (key.first == Kind::start_weight) hash = hash_more(hash, link.hash.value_or(0));
  }
  return hash;
}

}  // namespace parity
