#include "trace/logs/names.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/error.h"
#include "core/text.h"

namespace parity::logs {
namespace {

constexpr std::size_t kMostKeys = 1 << 14;
constexpr std::size_t kLongestName = 512;
constexpr std::string_view kAfterRun = " - ";  // W&B's columns are "RUN - METRIC"

struct Vocabulary {
  Role role;
  int priority;
  std::string_view names;
};

constexpr std::array<Vocabulary, 8> kVocabulary{{
    {Role::loss, 0,
     " loss train_loss training_loss trainloss loss_train lm_loss train_lm_loss loss_step "
     "train_loss_step reduced_train_loss loss_metrics_global_avg_loss lm_loss_training_lm_loss "
     "metrics_loss "},
    {Role::grad_norm, 0,
     " grad_norm gradnorm gnorm gradient_norm train_grad_norm grad_norm_step train_grad_norm_step "
     "global_grad_norm total_grad_norm grad_2_0_norm_total grad_norm_grad_norm "
     "metrics_grad_norm "},
    {Role::val_loss, 0,
     " val_loss valloss valid_loss validation_loss eval_loss loss_val loss_valid loss_validation "
     "loss_eval val_loss_epoch lm_loss_validation validation_metrics_loss metrics_val_loss "
     "lm_loss_validation_lm_loss_validation "},
    {Role::step, 3, " global_step globalstep train_global_step trainer_global_step "},
    {Role::step, 2, " step steps train_step current_steps iteration iter "},
    {Role::rank, 0, " rank global_rank run run_id run_name "},
    {Role::split, 0, " split phase mode stage type event "},
    {Role::summary, 0, " train_runtime "},
}};

std::string_view run_of(std::string_view name) {
  const std::size_t end = name.rfind(kAfterRun);
  return end == std::string_view::npos ? "" : name.substr(0, end);
}

bool resembles(std::string_view name, Role role) {
  const std::string normal = normal_name(name);
  if (name.ends_with("__MIN") || name.ends_with("__MAX")) return false;
  if (role == Role::grad_norm) return contains(normal, "grad") && contains(normal, "norm");
  if (role == Role::val_loss) {
    return contains(normal, "val") && !contains(normal, "interval") && !contains(normal, "value") &&
           contains(normal, "loss");
  }
  return role == Role::none || contains(normal, role == Role::loss ? "loss" : "step");
}

template <typename Keys>
std::string quoted(const Keys& keys) {
  constexpr std::size_t kShown = 12;
  std::string text;
  for (std::size_t i = 0; i < std::min(keys.size(), kShown); ++i) {
    text += fmt::format("{}\"{}\"", i > 0 ? ", " : "", printable(keys[i]->name));
  }
  return keys.size() > kShown ? text + ", ..." : text;
}

}  // namespace

std::string normal_name(std::string_view name) {
  std::string normal;
  for (const char c : lowercase(name)) {
    if (is_letter(c) || is_digit(c)) {
      normal += c;
    } else if (!normal.empty() && !normal.ends_with('_')) {
      normal += '_';
    }
  }
  if (normal.ends_with('_')) normal.pop_back();
  return normal;
}

Names::Names(Collector& collector) : collector_(collector) {
  for (const std::string& column : collector.options().columns) {
    const std::size_t equals = std::min(column.find('='), column.size());
    const std::string metric = normal_name(column.substr(0, equals));
    const auto slot = std::ranges::find(kMetricNames, metric) - kMetricNames.begin();
    const std::string name(trimmed(column.substr(std::min(equals + 1, column.size()))));
    if (name.empty() || (slot == 3 && metric != "step") || !chosen_.at(slot).empty()) {
      throw InputError({{"--column " + column},
                        "this does not give one metric one name",
                        "write METRIC=NAME, at most once for each of step, loss, grad_norm and "
                        "val_loss"});
    }
    chosen_.at(slot) = name;
  }
}

void Names::assume(Metric metric, std::string_view name) {
  std::string& chosen = chosen_.at(static_cast<int>(metric));
  if (chosen.empty()) chosen = name;
}

Key Names::classify(std::string_view name) const {
  Key key{std::string(name)};
  for (std::size_t slot = 0; slot < chosen_.size(); ++slot) {
    if (!name.empty() && lowercase(name) == lowercase(chosen_.at(slot))) {
      return {key.name, static_cast<Role>(slot), 4};
    }
  }
  const std::string_view run = run_of(name);
  const std::string& loss = chosen_.front();
  const bool run_chosen = !run.empty() && run == loss;
  if (!run.empty()) {
    if (!loss.empty() && !run_chosen && lowercase(run) != lowercase(run_of(loss))) return key;
    name.remove_prefix(run.size() + kAfterRun.size());
  }
  const std::string word = fmt::format(" {} ", normal_name(name));
  for (const auto& [role, priority, names] : kVocabulary) {
    if (!contains(names, word) || (!run.empty() && role >= Role::step)) continue;
    const bool taken = role <= Role::step && !chosen_.at(static_cast<int>(role)).empty();
    if (taken && (!run_chosen || role != Role::loss)) break;
    return {key.name, role, name == "_step" ? 1 : priority};  // W&B's counts calls of log()
  }
  return key;
}

const Key& Names::key(std::string_view name) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) return *known->second;
  if (name.size() > kLongestName) return unknown_;
  Key key = classify(name);
  if (keys_.size() >= kMostKeys && key.role == Role::none) return unknown_;
  if (keys_.size() >= 2 * kMostKeys) {
    collector_.reject(0, "thousands of names could be metrics", "export the one run to check");
  }
  const Key& kept = keys_.emplace_back(std::move(key));
  by_name_[kept.name] = &kept;
  return kept;
}

bool Names::admits(const Key& key) {
  std::vector<const Key*>& used = used_.at(static_cast<int>(key.role));
  if (std::ranges::find(used, &key) == used.end()) used.push_back(&key);
  return used.front() == &key;
}

std::string Names::listed(Role role) const {
  std::vector<const Key*> alike;
  for (const Key& key : keys_) {
    if (resembles(key.name, role)) alike.push_back(&key);
  }
  return quoted(alike);
}

void Names::finish() {
  for (const Metric metric : kMetrics) {
    const auto slot = static_cast<int>(metric);
    const std::vector<const Key*>& used = used_.at(slot);
    const std::string remedy = fmt::format("choose with --column {}=NAME", name_of(metric));
    if (used.size() > 1) {
      collector_.reject(0, fmt::format("{} could be any of {}", name_of(metric), quoted(used)),
                        remedy);
    }
    if (!used.empty()) continue;
    std::string alike = listed(static_cast<Role>(slot));
    const std::string& chosen = chosen_.at(slot);
    if (!chosen.empty() || (metric == Metric::loss && !keys_.empty())) {
      collector_.reject(
          0,
          fmt::format("no values are named \"{}\" or known as such; the file has {}",
                      chosen.empty() ? "loss" : chosen, alike.empty() ? listed(Role::none) : alike),
          remedy);
    }
    if (!alike.empty()) {
      collector_.log().notes.push_back(
          fmt::format("no {} was read, but the file has {}; {}", name_of(metric), alike, remedy));
    }
  }
}

}  // namespace parity::logs
