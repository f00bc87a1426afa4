#pragma once

#include <set>

#include "compare/curve_rules.h"
#include "compare/tensor_rules.h"
#include "core/memo.h"
#include "core/thread_pool.h"
#include "harness/run/memory.h"
#include "scenarios/seed.h"

namespace parity {

// What one pass over the data must give, from given weights.
struct PassTargets {
  std::vector<Target> forward;  // each list in the order in which data flows
  LossTarget loss;
  std::vector<Target> backward;
};

// Weights as a candidate recorded them.
struct RecordedWeights {
  NamedArrays arrays;
  std::uint64_t hash = 0;
};

// Asks the reference for the right answers to one workload. All its cases share it, on any thread.
class Oracle {
 public:
  // Trains the reference freely: once in fp64, and several times with jitter in each of `dtypes`.
  Oracle(const Workload& workload, const SeedData& seed, const std::set<Dtype>& dtypes,
         const MemoryBudget& memory, ThreadPool& pool);

  const Workload& workload() const { return workload_; }
  const SeedData& seed() const { return seed_; }
  const CurveBand& band(Dtype dtype) const { return bands_.at(dtype); }

  // Where the free run ends, and how far from that the jittered fp64 runs do.
  const Array& final_weight(const std::string& name) const { return final_weights_.at(name); }
  double drift(const std::string& name) const { return drifts_.at(name); }

  // Up to 2, the first that clips, the first after a validation and after a resume, and the last.
  std::set<int> default_checked_steps(const Case& one) const;

  // Two correct runs drift apart, so these restart the reference from the candidate's weights.
  std::shared_ptr<const PassTargets> training(int step, const RecordedWeights& weights,
                                              Dtype dtype);
  std::shared_ptr<const PassTargets> validation(int step, const RecordedWeights& weights,
                                                Dtype dtype);

 private:
  const Workload& workload_;
  const SeedData& seed_;
  ThreadPool& pool_;
  Curves curves_;
  std::map<Dtype, CurveBand> bands_;
  NamedArrays final_weights_;
  std::map<std::string, double> drifts_;
  Memo<PassTargets> passes_;  // layouts often reach the same bits
};

}  // namespace parity
