#include "compare/judgement.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "core/text.h"

namespace parity {

void Judgement::fail(Finding finding) {
  // More than are reported, since a pattern among tensors needs all those of a step.
  constexpr Index kMostDiagnosed = 2000;
  if (!finding.measurement) coverage_.add_share(finding.subject, HUGE_VAL);
  if (std::ssize(findings_) < kMostDiagnosed || finding.subject.check == Check::determinism) {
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
  coverage_.add_share(subject, measurement.share());
  if (measurement.share() <= 1) return true;
  fail({subject, explain(), measurement});
  return false;
}

void Judgement::conclude(const std::vector<NamedSize>& sizes) {
  diagnose(findings_, findings_omitted_ == 0, sizes);
  if (std::ssize(findings_) <= kMostFindings) return;
  // That runs differ is found last, and is no consequence of anything.
  if (findings_.back().subject.check == Check::determinism)
    findings_[kMostFindings - 1] = findings_.back();
  findings_omitted_ += std::ssize(findings_) - kMostFindings;
  findings_.resize(kMostFindings);
}

bool Judgement::has(Check check) const {
  return std::ranges::any_of(findings_,
                             [&](const Finding& one) { return one.subject.check == check; });
}

void Judgement::doubt(std::string reason) {
  if (!doubted_) doubted_ = std::move(reason);
}

void Judgement::doubt_findings(std::string reason) {
  findings_.clear();
  findings_omitted_ = 0;
  doubted_ = std::move(reason);
}

void Judgement::lead_with(Finding cause) {
  coverage_.add_share(cause.subject, HUGE_VAL);
  findings_.insert(findings_.begin(), std::move(cause));
}

std::vector<Finding> Judgement::withdraw(int step) {
  const auto of_step = std::ranges::stable_partition(
      findings_, [&](const Finding& one) { return one.subject.step != step; });
  std::vector<Finding> withdrawn(of_step.begin(), of_step.end());
  findings_.erase(of_step.begin(), of_step.end());
  return withdrawn;
}

void Judgement::too_noisy(const TensorKey& key, const std::string& reason) {
  noisy_.try_emplace(describe(key), Noisy{reason}).first->second.steps.insert(key.step);
}

void Judgement::settle_noisy_tensors() {
  for (const auto& [tensor, noisy] : std::exchange(noisy_, {})) {
    if (!judged_.contains(tensor)) doubt(noisy.reason);
    coverage_.left_out[fmt::format("{} at {}", tensor, counted(std::ssize(noisy.steps), "step"))] =
        "its round-off could hide a bug there";
  }
  judged_.clear();
  for (const auto& [step, reason] : noisy_scales_) {
    if (10 * std::ssize(noisy_scales_) >= coverage_.by_tensors.count()) doubt(reason);
    coverage_.left_out[fmt::format("the gradients' scale at step {}", step)] =
        "its round-off could hide a bug there";
  }
  noisy_scales_.clear();
}

bool Judgement::is_close_call(const Judgement& earlier) const {
  // Further errors fail at once: more draws of round-off are slow, and unlikely to explain them.
  constexpr double kFarthest = 8;
  constexpr std::array kByNoise{Rule::tensor, Rule::row, Rule::bias, Rule::scale, Rule::loss};
  const auto is_close = [&](const Finding& finding) {
    const std::optional<Measurement>& m = finding.measurement;
    return m && std::ranges::count(kByNoise, m->rule) > 0 && m->share() <= kFarthest;
  };
  return earlier.count() == 0 && (count() > 0 || doubted_ != earlier.doubted_) &&
         findings_omitted_ == 0 && std::ranges::all_of(findings_, is_close);
}

// Without the shares of other steps, which grow with the run.
Judgement Judgement::snapshot(int step) {
  auto shares = std::exchange(coverage_.shares, {});
  Judgement copy = *this;
  for (const auto& [block, by_step] : shares) {
    if (by_step.contains(step)) copy.coverage_.shares[block][step] = by_step.at(step);
  }
  coverage_.shares = std::move(shares);
  return copy;
}

void Judgement::go_back_to(Judgement snapshot, int step) {
  Coverage& earlier = snapshot.coverage_;
  for (auto& [block, by_step] : coverage_.shares) {
    by_step.erase(step);
    by_step.merge(earlier.shares[block]);
  }
  earlier.shares = std::move(coverage_.shares);
  earlier.blocks = std::move(coverage_.blocks);
  earlier.agreement = std::move(coverage_.agreement);
  *this = std::move(snapshot);
}

std::optional<Margin> Judgement::worst_margin() const {
  std::optional<Margin> worst;
  for (const auto& [rule, margin] : margins_) {
    if (!worst || margin.measurement.share() > worst->measurement.share()) worst = margin;
  }
  return worst;
}

}  // namespace parity
