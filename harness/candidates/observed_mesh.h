#pragma once

#include "compare/coverage.h"
#include "core/error.h"
#include "scenarios/layout.h"
#include "trace/reader.h"

namespace parity {

// What a recorder's trace shows of a layout: how its ranks share the weights, and which calls they
// make. A trainer's word for its layout is not taken.
class ObservedMesh {
 public:
  explicit ObservedMesh(const Trace& trace);

  bool fits(const Layout& layout) const;

  // The simplest layout that fits.
  Layout layout() const;

 private:
  int world_ = 1;
  int pp_ = 1;
  int shards_ = 1;         // the most that any weight has
  int vector_shards_ = 1;  // the same among norm weights, which TP leaves whole
  bool splits_columns_ = false;
  bool moves_activations_ = false;
  bool is_known_ = false;  // not so if the trace ends before any weight
};

[[noreturn]] void reject_mesh(const Layout& claimed, const Layout& real, const Location& where,
                              std::string remedy);

// Gives the keys, of those not at their defaults, for which there is only the trainer's word.
std::set<std::string> leave_out_unseen_keys(const Layout& layout, bool has_trace,
                                            Coverage& coverage);

// "fsdp = 2 and pp = 2".
std::string describe_mesh(const Layout& layout);

}  // namespace parity
