#pragma once

#include <deque>
#include <unordered_map>

#include "trace/logs/collector.h"

namespace parity::logs {

// The first three are those of Metric.
enum class Role : std::uint8_t { loss, grad_norm, val_loss, step, rank, split, summary, none };

struct Key {
  std::string name;
  Role role = Role::none;
  int priority = 0;  // among names for the step

  bool is_metric() const { return role < Role::step; }
};

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Lower case, with one '_' for each run of other marks: "Train/Loss" is "train_loss".
std::string normal_name(std::string_view name);

// What columns, keys and tags mean. A name that merely resembles a metric's is never taken for it.
class Names {
 public:
  explicit Names(Collector& collector);

  // Unlike key(), this leaves no mark, so it serves to try out lines as headers.
  Key classify(std::string_view name) const;
  const Key& key(std::string_view name);

  // Chooses a name for a metric unless the user has.
  void assume(Metric metric, std::string_view name);

  // Whether a value under this key belongs to its curve. A second name for one metric does not,
  // and fails finish().
  bool admits(const Key& key);

  void finish();

 private:
  std::string listed(Role role) const;

  Collector& collector_;
  std::array<std::string, 4> chosen_;  // by Role
  std::deque<Key> keys_;
  std::unordered_map<std::string_view, const Key*> by_name_;
  Key unknown_;
  std::array<std::vector<const Key*>, kMetrics.size()> used_;
};

}  // namespace parity::logs
