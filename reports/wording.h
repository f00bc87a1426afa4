#pragma once

#include "compare/result.h"

// What all the reports say alike.
namespace parity {

inline constexpr std::array kGravestFirst{Verdict::fail, Verdict::error, Verdict::inconclusive,
                                          Verdict::pass, Verdict::skipped};

bool is_graver(Verdict verdict, Verdict than);

// How the rules fared with it: a missed mutant is their failure.
Verdict verdict_like(Mutant::Outcome outcome);

// By verdict, and else in the result's order.
std::vector<const CaseResult*> gravest_first(const RunResult& result);

// "step 2, gradient, rank 1: ...".
std::string describe(const Finding& finding);

// The findings that follow from no other, the earliest first.
std::vector<std::string> causes_of(const Judgement& judgement);

// "0.25 (optimizer)". Empty where nothing was measured.
std::optional<std::string> worst_share_of(const Judgement& judgement);

// "steps 1, 2 by tensors; 3-9 by curves alone; 10 not judged", and what was left out. Empty where
// no step was due.
std::optional<std::string> describe(const Coverage& coverage);

// Each distinct text once, with the number of cases that it holds for.
std::map<std::string, Index> count_coverages(const RunResult& result);
std::map<std::string, Index> count_notes(const RunResult& result);

// "shard 2/3".
std::string describe(const MatrixShard& shard);

}  // namespace parity
