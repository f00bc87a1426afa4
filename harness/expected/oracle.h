#pragma once

#include <atomic>
#include <set>

#include "compare/curve_band.h"
#include "core/memo.h"
#include "harness/expected/restart.h"
#include "reports/progress.h"
#include "scenarios/cases.h"
#include "scenarios/loss_scale.h"

namespace parity {

// How much of a scenario may be under way at once.
struct MemoryBudget {
  int jobs = 1;
  std::size_t remembered_passes = 0;
};

// Whose arithmetic the limits allow for. Another trainer may sum its gradient norm in fp32, and
// compute Adam's bias corrections there. The engine does neither.
enum class Maker : std::uint8_t { engine, trainer };

// Asks the reference for the right answers to one workload. All its cases share it, on any thread.
class Oracle {
 public:
  // Trains the reference freely: once in fp64, and several times with jitter in each precision.
  Oracle(const Workload& workload, const SeedData& seed, Maker maker,
         const std::set<Precision>& precisions, const MemoryBudget& memory, ThreadPool& pool,
         Progress& progress);

  Maker maker() const { return maker_; }
  Progress& progress() const { return progress_; }
  const Workload& workload() const { return workload_; }
  const SeedData& seed() const { return seed_; }

  // What the jittered runs in one precision have shown. One that was not listed is run now.
  struct Spread {
    CurveBand band;
    Curve norm_slack;  // the relative error that summing the gradient norm may add
  };
  const Spread& spread(Precision precision, const SkippedSteps& skipped = {});

  // Where the free run ends. Its noise is how far from that the jittered fp64 runs do.
  const Target& final_weight(const std::string& name) const { return final_weights_.at(name); }

  // For a run too long to check whole: those up to 2, the first that clips, the first after a
  // validation and after a resume, and the last.
  std::set<int> telling_steps(const Case& one) const;

  // Two correct runs drift apart, so these restart the reference from the candidate's weights.
  std::shared_ptr<const PassTargets> training(int step, const RecordedPass& recorded,
                                              Precision precision, Draws draws);
  std::shared_ptr<const PassTargets> validation(int step, const RecordedPass& recorded,
                                                Precision precision, Draws draws);

  // Whether the reference's gradients overflow in fp16.
  bool overflows(int step, const RecordedPass& recorded);

 private:
  void train_freely(const std::set<Precision>& precisions, const SkippedSteps& skipped);
  std::shared_ptr<const PassTargets> restart(Kind kind, int step, const RecordedPass& recorded,
                                             Precision precision, Draws draws);
  void make_room() const;
  Precision emulation_of(Precision precision) const;

  const Workload& workload_;
  const SeedData& seed_;
  Maker maker_;
  int jobs_;
  std::size_t remembered_passes_;
  std::atomic<std::size_t> passes_made_ = 0;
  ThreadPool& pool_;
  Progress& progress_;
  Curves curves_;
  std::mutex mutex_;  // guards spreads_
  std::map<std::pair<Precision, SkippedSteps>, Spread> spreads_;
  std::map<std::string, Target> final_weights_;
  Memo<PassTargets> passes_;  // layouts often reach the same bits
};

}  // namespace parity
