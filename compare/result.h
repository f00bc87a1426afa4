#pragma once

#include <set>

#include "compare/judgement.h"
#include "core/files.h"

namespace parity {

enum class Verdict : std::uint8_t { pass, fail, inconclusive, skipped, error };

std::string_view name_of(Verdict verdict);

// What a verdict rests on.
enum class Evidence : std::uint8_t { tensors, curves };

std::string_view name_of(Evidence evidence);

struct CaseResult {
  std::string name;
  std::string layout_json;
  std::optional<std::string> skipped;  // why it did not run
  std::optional<std::string> error;    // why it could not run, or did not reach its end
  std::string output;                  // the last lines of a trainer that broke down
  Evidence evidence = Evidence::tensors;
  std::set<int> checked_steps;
  std::optional<int> suspect_step;  // an unchecked one that ought to be checked
  Curves curves;
  Curves reference_curves;
  std::optional<std::uint64_t> digest;  // of the curves and the final weights
  Judgement judgement;
  std::optional<Path> traces;  // the folder, where they were kept
  double seconds = 0;

  // A case passes only if something was measured, and nothing was found or left in doubt.
  Verdict verdict() const;

  // For the verdicts that are neither pass nor fail.
  std::optional<std::string> reason() const;
};

struct RunResult {
  std::vector<CaseResult> cases;
  std::optional<std::string> baseline;  // the run that they were compared with; else the reference

  Index count(Verdict verdict) const;

  // fail, else error (also where nothing was judged), else inconclusive, else pass.
  Verdict verdict() const;
};

int exit_status(Verdict verdict);

}  // namespace parity
