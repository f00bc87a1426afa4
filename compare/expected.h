#pragma once

#include <variant>

#include "compare/curve_band.h"
#include "compare/rules/bits.h"
#include "compare/rules/gradients.h"
#include "compare/rules/protocol.h"
#include "compare/rules/routing.h"
#include "compare/rules/update.h"

namespace parity {

// What happened: a run's curves, and its trace if it has one.
struct Run {
  const Log& log;
  const Trace* trace = nullptr;
};

// What holds for a whole run.
struct Terms {
  std::string name;  // "the reference"
  Precision precision = Precision::fp32;
  std::optional<CallDtypes> calls;  // empty where calls may be in any dtype
  bool lists_all_tensors = false;   // so a run may record no other
  std::optional<RoutingRule> routing;
  bool draws_again = false;  // it can answer Expected::draw_again()
};

// The tensors of one weight in one step.
struct WeightOutline {
  std::vector<TensorSpec> start;       // both in the order of kSlots
  std::vector<TensorSpec> end;         // none in step 0, which only validates
  std::optional<TensorSpec> gradient;  // none if it is frozen
  std::optional<bool> moves;           // whether its optimizer state changes, if that is known
  bool is_set_between_steps = false;   // by the trainer, so it need not start as it ended
  bool is_balanced = false;            // a router's bias, which may move without a gradient
  std::optional<NormTarget> norm;      // of the gradient, for a step without values
};

// What a step must have, whether or not its values are judged.
struct Outline {
  std::vector<WeightOutline> weights;
  std::vector<Metric> metrics;  // that the run must log, the last one last
  std::optional<int> ranks;
  Index gradient_terms = 1;  // microbatches, over all ranks
  bool recomputes = false;
  bool is_opaque = false;  // its optimizer is, so new weights are judged as a Pass of their own
  bool is_finite = true;
  bool is_skipped = false;     // by the loss scaler, so only its forward pass counts
  bool moves_weights = false;  // most of them, for certain
  double norm_slack = 0;       // the relative error that summing the gradient norm may add
};

// The parts of a step that are each judged from one set of weights.
enum class Pass : std::uint8_t { training, update, validation, final_weights };

struct GradientNorms {
  std::optional<double> logged;
  double own = 0;
};

using Update = std::variant<std::monostate, AdamWStep, RecordedUpdate, BiasUpdate>;

// What one run is judged by. An empty answer means that it cannot say, which becomes the result's
// coverage. It is asked step by step, in the order in which data flows.
class Expected {
 public:
  virtual ~Expected() = default;

  virtual Terms terms() const = 0;

  // Which tensors should the run have?
  virtual std::set<int> steps() const = 0;
  virtual Outline outline(int step) = 0;
  // Those of a pass, in any order. The questions below are then about this pass.
  virtual std::optional<std::vector<TensorSpec>> begin(Pass pass, StepRecord& run) = 0;

  // The pass that begins next is to have its round-off measured from several draws.
  virtual void draw_again() {}

  // What is each one's value, and its noise? A tensor that has bits has no target, and that of a
  // router's choices is its scores.
  virtual std::optional<Bits> bits(const TensorSpec& spec) = 0;
  virtual std::shared_ptr<const Target> target(const TensorSpec& /*spec*/) { return nullptr; }
  virtual std::optional<LossTarget> loss() { return std::nullopt; }
  virtual Update update(const WeightOutline& /*weight*/, const GradientNorms& /*norms*/) {
    return {};
  }
  // A point of a curve, computed from the run's own weights.
  virtual std::optional<double> restarted(Metric /*metric*/) const { return std::nullopt; }

  // What is the band around each curve?
  virtual const CurveBand& band() const = 0;

  // After each step: may put a cause before its findings, or withdraw those that have an excuse.
  virtual void explain(int /*step*/, Judgement& /*judgement*/) {}

  // After the last step: adds what it left out, and what it was never asked.
  virtual void conclude(Judgement& /*judgement*/) const {}
};

}  // namespace parity
