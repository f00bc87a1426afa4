#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What summary.md, curves.svg and junit.xml need of a result.json. Text that is absent is empty.
namespace parity::stored {

// The gravest first.
enum class Verdict : std::uint8_t { fail, error, inconclusive, pass, skipped };
std::string_view name_of(Verdict verdict);

struct Point {
  double step = 0;
  double value = 0;

  friend bool operator==(const Point&, const Point&) = default;
};
using Series = std::vector<Point>;  // by ascending step

struct Case {
  std::string name;
  Verdict verdict = Verdict::error;
  std::string reason;
  std::string evidence;
  std::string output;
  std::string command;
  std::vector<std::string> causes;  // "step 2, gradient, rank 1: ...", the earliest first
  std::int64_t findings = 0;        // with consequences, and those that the file omits
  std::vector<std::string> notes;
  Series loss;
  Series reference_loss;
  Series loss_limit;
  Series val_loss;
  std::optional<double> worst_share;
  std::string worst_rule;
  double seconds = 0;

  // Of a plan: the largest over its ranks.
  std::optional<double> bubble;
  std::optional<double> peak_bytes;
};

struct Mutant {
  std::string fault;
  std::string outcome;
  std::string case_name;
  std::string finding;
};

struct Commit {
  std::string hash;
  std::string subject;
  std::string outcome;
  std::string reason;
};

struct Minimal {
  std::string scenario;
  std::vector<std::string> needs;
};

struct Result {
  std::string version;
  std::string command;
  Verdict verdict = Verdict::error;
  std::string reason;  // also of bad input
  std::string baseline;
  std::string shard;                    // "2/3"
  std::vector<std::string> provenance;  // short phrases: the commit, the machine, each scenario
  std::vector<Case> cases;
  std::vector<std::string> pending;
  std::vector<Mutant> mutants;
  std::optional<Minimal> minimal;
  std::string first_bad_commit;
  std::vector<std::string> candidates;
  std::vector<Commit> commits;
};

// Throws InputError unless the text is a result. An unknown verdict reads as an error, and so does
// the pass of an unfinished run.
Result read(std::string_view result_json);

// The gravest verdict first, and else in the file's order.
std::vector<const Case*> gravest_first(const Result& result);

}  // namespace parity::stored
