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

// With consequences, and those that the result omits.
Index count_findings(const Judgement& judgement);

// "0.25 (optimizer)". Empty where nothing was measured.
std::optional<std::string> worst_share_of(const Judgement& judgement);

// The case's own, and which steps a pass rests on.
std::set<std::string> notes_on(const CaseResult& one, const RunResult& result);

// "shard 2/3".
std::string describe(const MatrixShard& shard);

}  // namespace parity
