#pragma once

#include "compare/assembly.h"

namespace parity {

// Follows the hashes of a run's weights and optimizer state from step to step. Only some steps have
// their values judged, and this ties the others to them.
class StateChain {
 public:
  // Makes a tensor's first value known. `origin` says where that is from, as in "the seed's".
  void start_from(Kind kind, const std::string& name, std::uint64_t hash, std::string origin);

  // For a tensor of kStartState: it must be what the last step left.
  void check_start(StepRecord& record, const TensorSpec& spec, Judgement& judgement);

  // For a tensor of kEndState. Says whether the step has left it as it was.
  bool remember_end(StepRecord& record, const TensorSpec& spec);

  // Of the weights as they are now.
  std::uint64_t digest(std::uint64_t hash) const;

 private:
  struct Link {
    std::optional<std::uint64_t> hash;
    std::string origin;
  };

  std::map<std::pair<Kind, std::string>, Link> links_;  // by the kinds of kStartState
};

}  // namespace parity
