#pragma once

#include "scenarios/cases.h"

namespace parity {

// The user's own trainer, as the candidate.
struct TrainerConfig {
  std::vector<std::string> command;  // these two have placeholders
  std::optional<std::string> log;    // to judge instead of a trace: a file, or kOutput
  Path folder;                       // that it runs in
  double timeout = 300;
  std::optional<Dtype> narrowest;

  static constexpr std::string_view kOutput = "stdout";

  // The command, with its placeholders filled for no particular folders.
  std::vector<std::string> words_for(const TrainingConfig& training, const Layout& layout) const;
  bool takes_the_seed() const;

  Dtype precision(const Layout& layout) const {
    return std::max(layout.dtype, narrowest.value_or(layout.dtype));
  }
};

// Both refuse what another trainer could not reproduce.
void refuse_dropout(const Location& where, const Workload& workload);
TrainerConfig read_trainer(Settings table, const Path& scenario_file, const Workload& workload,
                           std::span<const Case> cases);

// What {name} stands for in the trainer's command, in one case.
class Placeholders {
 public:
  Placeholders(const TrainingConfig& training, const Layout& layout, const Path& seed_dir,
               const Path& out);

  // {{ and }} give single braces. Throws InputError for an unknown name.
  std::string fill(std::string_view text, const Location& where = {});

  // The layout keys that are not at their defaults, and that no text has asked for so far.
  const std::set<std::string>& unused_keys() const { return unused_; }

 private:
  std::map<std::string, std::string> values_;
  std::set<std::string> unused_;
};

}  // namespace parity
