#include "compare/judgement.h"

namespace parity {

void Judgement::fail(Finding finding) {
  if (std::ssize(findings_) < kMostFindings) {
    findings_.push_back(std::move(finding));
  } else {
    ++findings_omitted_;
  }
}

bool Judgement::measure(const Subject& subject, const Measurement& measurement,
                        const std::function<Explanation()>& explain) {
  const auto known = margins_.find(measurement.rule);
  if (known == margins_.end() || measurement.share() > known->second.measurement.share()) {
    margins_[measurement.rule] = {subject, measurement};
  }
  if (measurement.share() <= 1) return true;
  fail({subject, explain(), measurement});
  return false;
}

void Judgement::doubt(std::string reason) {
  if (!doubted_) doubted_ = std::move(reason);
}

std::optional<Margin> Judgement::worst_margin() const {
  std::optional<Margin> worst;
  for (const auto& [rule, margin] : margins_) {
    if (!worst || margin.measurement.share() > worst->measurement.share()) worst = margin;
  }
  return worst;
}

}  // namespace parity
