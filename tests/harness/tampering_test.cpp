// The judge on the trace of a correct run, from which one thing has been changed or left out.
#include <cmath>

#include "harness/judge.h"
#include "scenarios/seed_folder.h"
#include "tests/support.h"
#include "trace/writer.h"

namespace parity {
namespace {

// Each of these may change a record, and returns whether to keep it.
struct Tampering {
  std::function<bool(StoredPiece&)> piece = [](StoredPiece& /*piece*/) { return true; };
  std::function<bool(LoggedValue&)> value = [](LoggedValue& /*value*/) { return true; };
  std::function<bool(Call&)> call = [](Call& /*call*/) { return true; };
  std::function<void(const Piece&, Array&)> numbers = [](const Piece& /*piece*/, Array& /*x*/) {};
  bool complete = true;
};

// tp = 2, with both of its two steps checked.
class StoredRun : public testing::Test {
 protected:
  CaseResult judge(const Trace& trace) {
    CaseResult result{.checked_steps = {1, 2}};
    judge_trace(trace, scenario.cases.at(0).layout, oracle, result);
    return result;
  }

  CaseResult judge(const Tampering& tamper) {
    const TempFolder folder;
    {
      TraceWriter writer(folder / "trace.h5", original.layout_json());
      for (const int step : {1, 2}) {
        for (const auto& [key, pieces] : original.pieces(step)) {
          for (const StoredPiece& piece : pieces) copy(piece, tamper, writer);
        }
      }
      for (LoggedValue logged : original.logged_values()) {
        if (!tamper.value(logged)) continue;
        writer.add_metric(logged.step, logged.rank, logged.metric, logged.value);
      }
      original.for_each_call([&](Call call) {
        if (tamper.call(call)) writer.add_call(call);
      });
      tamper.complete ? writer.complete() : writer.flush();
    }
    return judge(Trace({folder / "trace.h5"}));
  }

  std::string found(const Tampering& tamper) { return first_finding(judge(tamper).judgement); }

  void copy(StoredPiece piece, const Tampering& tamper, TraceWriter& writer) const {
    Array numbers = widen(original.values(piece));
    tamper.numbers(piece, numbers);
    if (!tamper.piece(piece)) return;
    const HostTensor values = narrow(numbers, piece.dtype);
    piece.position ? writer.add_values(piece, values) : writer.add_hash(piece, values);
  }

  Scenario scenario = read_scenario(test_data("format1/scenario.toml"));
  Seed seed = make_seed(scenario.workload, scenario.seed_dir);
  ThreadPool pool{1};
  Oracle oracle{scenario.workload, seed, {Dtype::fp32}, {1, 8}, pool};
  Trace original{{test_data("format1/trace.h5")}};
};

TEST_F(StoredRun, OfFormat1OpensAndPasses) {
  EXPECT_TRUE(passes(judge(original)));
  EXPECT_TRUE(passes(judge(Tampering{})));
}

TEST_F(StoredRun, NeedsEveryTensorWithItsValuesAndDtype) {
  const PieceIndex index = original.pieces(2);
  ASSERT_EQ(index.size(), 12 * 7 + 5 * 4);
  for (const auto& entry : index) {
    const TensorKey& key = entry.first;
    SCOPED_TRACE(describe(key));
    EXPECT_EQ(found({.piece = [&](StoredPiece& p) { return p.key != key; }}),
              "missing 2 " + key.name);
    if (!key.name.starts_with("lm_head")) continue;
    const auto drop_values = [&](StoredPiece& p) {
      if (p.key == key) p.position.reset();
      return true;
    };
    const auto widen_dtype = [&](StoredPiece& p) {
      if (p.key == key) p.dtype = Dtype::fp64;
      return true;
    };
    EXPECT_EQ(found({.piece = drop_values}), "missing 2 " + key.name);
    EXPECT_EQ(found({.piece = widen_dtype}), "dtype 2 " + key.name);
  }
}

TEST_F(StoredRun, FailsFirstAtAnyOneTensorThatIsOffByAThousandth) {
  for (const auto& entry : original.pieces(2)) {
    const TensorKey& key = entry.first;
    const auto scale = [&](const Piece& piece, Array& x) {
      for (double& value : x.values) value *= piece.key == key ? 1.001 : 1;
    };
    const Subject first = judge({.numbers = scale}).judgement.findings().at(0).subject;
    EXPECT_EQ(std::tuple(first.step, first.kind, first.tensor), std::tuple(2, key.kind, key.name));
  }
}

TEST_F(StoredRun, MustStartFromTheSeedsLastBit) {
  const auto nudge = [](const Piece& piece, Array& x) {
    if (piece.key != TensorKey{1, Kind::start_weight, "lm_head.weight"}) return;
    x.values[0] = std::nextafter(static_cast<float>(x.values[0]), 9.0F);
  };
  EXPECT_EQ(found({.numbers = nudge}), "state 1 lm_head.weight");
}

TEST_F(StoredRun, NeedsEveryRankAndEveryLoggedValue) {
  EXPECT_EQ(found({.piece = [](StoredPiece& p) { return p.rank == 0; }}), "missing 1");
  for (const Metric metric : kMetrics) {
    const auto is_other = [&](LoggedValue& v) { return v.metric != metric || v.step != 2; };
    const auto scale = [&](LoggedValue& v) {
      v.value *= is_other(v) ? 1 : 1.002;
      return true;
    };
    EXPECT_EQ(found({.value = is_other}), "missing 2");
    EXPECT_EQ(found({.value = scale}), std::string(name_of(metric)) + " 2");
  }
}

TEST_F(StoredRun, MayHoldNoTensorThatTheModelLacks) {
  const auto rename = [](StoredPiece& p) {
    if (p.rank == 1 && p.key == TensorKey{1, Kind::activation, "model.norm"}) p.key.name = "other";
    return true;
  };
  EXPECT_EQ(found({.piece = rename}), "shape 1 other");
}

TEST_F(StoredRun, MayLeaveNoCallUnanswered) {
  EXPECT_EQ(found({.call = [](Call& c) { return c.rank == 0 || c.step < 2; }}),
            "protocol 2 model.embed_tokens/all_reduce");
}

TEST_F(StoredRun, IsAnErrorWithoutItsCompletionMark) {
  EXPECT_EQ(judge({.complete = false}).verdict(), Verdict::error);
  const CaseResult stopped = judge({.piece = [](StoredPiece& p) { return p.key.step < 2; },
                                    .value = [](LoggedValue& v) { return v.step < 2; },
                                    .complete = false});
  EXPECT_EQ(stopped.reason(), "the trace ends in step 2");
}

}  // namespace
}  // namespace parity
