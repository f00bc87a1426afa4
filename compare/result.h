#pragma once

#include <set>

#include "compare/distance.h"
#include "compare/judgement.h"
#include "core/files.h"

namespace parity {

enum class Verdict : std::uint8_t { pass, fail, inconclusive, skipped, error };

inline constexpr std::array<std::string_view, 5> kVerdictNames{"pass", "fail", "inconclusive",
                                                               "skipped", "error"};

std::string_view name_of(Verdict verdict);

// What a verdict rests on.
enum class Evidence : std::uint8_t { tensors, curves, shapes };
inline constexpr std::array<std::string_view, 3> kEvidenceNames{"tensors", "curves", "shapes"};

std::string_view name_of(Evidence evidence);

// What one training step costs a rank.
struct RankPlan {
  double bubble = 0;  // the share of the step in which it waits
  Index peak_bytes = 0;
  std::map<std::string, Index> sent_bytes;  // by group

  friend bool operator==(const RankPlan&, const RankPlan&) = default;
};

struct TimedAction {
  std::string action;
  double start = 0;  // as shares of the step
  double end = 0;
};

using Timeline = std::vector<std::vector<TimedAction>>;  // by pipeline rank

struct CaseResult {
  std::string name;
  std::string layout_json = "{}";
  int number = 0;  // its place among the cases of all the shards
  std::optional<std::uint64_t> seed;
  std::string command;                 // a shell line that runs it again
  std::optional<std::string> skipped;  // why it did not run
  std::optional<std::string> error;    // why it could not run, or did not reach its end
  std::string output;                  // the last lines of a trainer that broke down
  Evidence evidence = Evidence::tensors;
  std::set<int> checked_steps;
  std::set<int> moving_steps;  // that change a weight
  std::set<int> idle_steps;    // that leave a trained weight and its optimizer state as they were
  Curves curves;
  Curves reference_curves;
  Curves limits;                        // relative to those
  std::optional<std::uint64_t> digest;  // of the curves and the final weights
  std::string exact_group;              // the cases of one must have one digest
  Judgement judgement;
  std::vector<RankPlan> ranks;
  Timeline timeline;
  std::optional<Path> traces;  // the folder, where they were kept
  double seconds = 0;

  // A case passes only if something was measured, and nothing was found or left in doubt.
  Verdict verdict() const;

  // For the verdicts that are neither pass nor fail.
  std::optional<std::string> reason() const;
};

// A case with one fault planted.
struct Mutant {
  enum class Outcome : std::uint8_t { caught, missed, round_off, no_effect };
  static constexpr std::array<std::string_view, 4> kOutcomeNames{"caught", "missed", "round_off",
                                                                 "no_effect"};

  std::string fault;
  std::string case_name;
  Change change = Change::beyond;
  Verdict verdict = Verdict::error;
  std::optional<Finding> finding;  // the first

  // One that did not fail is excused by its `change` alone, never by the rules.
  Outcome outcome() const;
};

std::string_view name_of(Mutant::Outcome outcome);

// The smallest case found that still shows a finding.
struct Minimal {
  std::string layout_json;
  std::string scenario;  // its file
  int steps = 0;
  Index layers = 0;
  std::vector<std::string> needs;  // "tp = 2"
  int runs = 0;
};

// A search for the first bad commit.
struct History {
  struct Commit {
    std::string hash;
    std::string subject;
    std::string outcome;  // good, bad or skipped
    std::string reason;
  };

  std::vector<Commit> tried;
  std::vector<std::string> candidates;  // one, unless skipped commits hide the answer
};

// Which scenario a result belongs to.
struct ScenarioMark {
  std::string path;
  std::uint64_t seed = 0;
  std::string hash;     // of all that decides its cases' verdicts
  std::string trainer;  // a hash of the trainer's files and environment, if there is one
};

struct MatrixShard {
  int index = 1;
  int count = 1;

  friend bool operator==(const MatrixShard&, const MatrixShard&) = default;
};

struct RunResult {
  std::vector<CaseResult> cases;
  std::optional<std::string> baseline;  // the run that they were compared with; else the reference
  std::string command = "run";
  std::string version;  // of the program that judged, if not this one
  std::string environment_json = "null";
  std::vector<ScenarioMark> scenarios;
  std::optional<MatrixShard> shard;
  Index cases_in_all_shards = 0;     // of a run, and else 0
  std::vector<std::string> pending;  // cases that have not run
  std::vector<Mutant> mutants;
  std::optional<Minimal> minimal;
  std::optional<History> history;
  std::optional<std::string> unanswered;  // why a bisection has no answer

  Index count(Verdict verdict) const;
  Index count(Mutant::Outcome outcome) const;

  // fail, else error (also where nothing was judged, or cases are pending), else inconclusive,
  // else pass. A mutant that was missed is a failure.
  Verdict verdict() const;

  // Where the cases alone do not give the verdict.
  std::optional<std::string> reason() const;
};

int exit_status(Verdict verdict);

}  // namespace parity
