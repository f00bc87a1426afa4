#pragma once

#include "compare/as_recorded.h"

namespace parity {

// Expects another run's bits, in any layout: its noise is zero.
class SameBits final : public ExpectedAsRecorded {
 public:
  SameBits(const Run& run, const Run& other, std::string other_name);

  Terms terms() const override { return {band_.name}; }
  std::optional<std::vector<TensorSpec>> begin(Pass pass, StepRecord& run) override;
  std::optional<Bits> bits(const TensorSpec& spec) override;
  void conclude(Judgement& judgement) const override;

 private:
  bool left_terms_out_ = false;
};

// Where a complete run first differs in a bit from another, as a `determinism` finding.
std::optional<Finding> first_difference(const Run& run, const Run& other,
                                        const std::string& other_name);

}  // namespace parity
