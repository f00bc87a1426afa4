#pragma once

#include <functional>
#include <map>

#include "compare/coverage.h"
#include "compare/diagnosis.h"

namespace parity {

// The closest that a run came to one rule's limit.
struct Margin {
  Subject subject;
  Measurement measurement;
};

// All that the rules have said of one run. They are applied in the order in which data flows, so
// the first finding is the earliest cause.
class Judgement {
 public:
  static constexpr int kMostFindings = 100;

  Judgement() = default;

  // As a result file has kept it.
  Judgement(std::vector<Finding> findings, Index omitted, std::map<Rule, Margin> margins)
      : findings_(std::move(findings)), findings_omitted_(omitted), margins_(std::move(margins)) {}

  void fail(Finding finding);

  // Keeps the margin, and fails unless the error is within its limit. NaN never is.
  bool measure(const Subject& subject, const Measurement& measurement,
               const std::function<Explanation()>& explain);

  // Something could not be judged, so the run cannot pass. The first reason is kept.
  void doubt(std::string reason);

  // The findings may be round-off after all, which cannot be settled.
  void doubt_findings(std::string reason);

  // Makes it the first.
  void lead_with(Finding cause);

  // Takes back those of a step, to be reported otherwise.
  std::vector<Finding> withdraw(int step);

  // A tensor is within its limit, but that limit is wide enough to hide a bug.
  void too_noisy(const TensorKey& key, const std::string& reason);
  void not_too_noisy(const TensorKey& key) { judged_.insert(describe(key)); }
  // Round-off is known to scale the gradients of this step by as much as they are off.
  void too_noisy_for_scale(int step, std::string reason) {
    noisy_scales_[step] = std::move(reason);
  }
  // After the last step. Such a tensor is left out if another step has judged it, and such a scale
  // if over nine steps in ten have. Else they are in doubt.
  void settle_noisy_tensors();

  // Whether all that has gone wrong since `earlier` could come from too low a measure of noise.
  bool is_close_call(const Judgement& earlier) const;
  // The second takes back what was measured in a step since the first. What was seen of dtypes and
  // shapes stays.
  Judgement snapshot(int step);
  void go_back_to(Judgement snapshot, int step);

  // Something that a reader of the verdict should know.
  void note(std::string text) { notes_.push_back(std::move(text)); }

  // After the last rule: diagnoses the findings, and keeps the first kMostFindings.
  void conclude(const std::vector<NamedSize>& sizes);

  Coverage& coverage() { return coverage_; }
  const Coverage& coverage() const { return coverage_; }
  const std::vector<Finding>& findings() const { return findings_; }
  Index count() const { return std::ssize(findings_) + findings_omitted_; }
  bool has(Check check) const;
  Index findings_omitted() const { return findings_omitted_; }
  const std::map<Rule, Margin>& margins() const { return margins_; }
  std::optional<Margin> worst_margin() const;
  const std::optional<std::string>& doubted() const { return doubted_; }
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  struct Noisy {
    std::string reason;
    std::set<int> steps;
  };

  std::vector<Finding> findings_;
  Index findings_omitted_ = 0;
  std::map<Rule, Margin> margins_;
  std::optional<std::string> doubted_;
  std::vector<std::string> notes_;
  Coverage coverage_;
  std::map<std::string, Noisy> noisy_;  // both by description
  std::set<std::string> judged_;
  std::map<int, std::string> noisy_scales_;
};

}  // namespace parity
