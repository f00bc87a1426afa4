#pragma once

#include <map>
#include <set>

#include "compare/finding.h"

namespace parity {

// A set of steps, as ascending runs of consecutive ones.
class Steps {
 public:
  using Run = std::pair<int, int>;  // the first and the last

  // Steps come in ascending order. Those that do not are there already.
  void add(int first, int last);
  Steps without(const Steps& others) const;

  bool empty() const { return runs_.empty(); }
  Index count() const;
  const std::vector<Run>& runs() const { return runs_; }

 private:
  std::vector<Run> runs_;
};

// What was looked at, whether or not it was right.
struct Coverage {
  // The dtypes and shapes of one kind of tensor, or of the calls.
  struct Agreement {
    std::set<std::string> dtypes;
    Index checked = 0;
    Index wrong_dtype = 0;
    Index wrong_shape = 0;
  };

  void reach(int step) { last_step = std::max(last_step, step); }
  Steps by_curves_alone() const { return by_curves.without(by_tensors); }
  Steps not_judged() const;

  // Keeps the worst share of a limit for the subject's block and step.
  void add_share(const Subject& subject, double share);

  int last_step = 0;  // of the run or of what it was judged by
  Steps by_tensors;
  Steps by_curves;
  std::map<std::string, std::string> left_out;  // what, and why

  std::vector<std::string> blocks;                      // in the order of the forward pass
  std::map<std::string, std::map<int, double>> shares;  // by block and step
  std::map<std::string, Agreement> agreement;           // by kind
};

// "model.layers.3" for anything in it, and "lm_head" for "lm_head.weight".
std::string block_of(std::string_view tensor);

}  // namespace parity
