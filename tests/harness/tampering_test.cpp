// The judge on the trace of a correct run, from which one thing has been changed or left out.
#include <cmath>

#include "compare/logged_curves.h"
#include "compare/same_bits.h"
#include "harness/candidates/engine.h"
#include "harness/expected/reference.h"
#include "harness/processes/own_processes.h"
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

// A run of two steps, with both checked.
class TamperedRun : public testing::Test {
 protected:
  explicit TamperedRun(Scenario of_run) : scenario(std::move(of_run)) {}

  virtual const Trace& untouched() const = 0;

  CaseResult judge(const Trace& trace) {
    CaseResult result;
    judge_by_reference({log_of(trace), &trace}, {scenario.cases.at(0), Precision::fp32, {1, 2}},
                       oracle, result);
    return result;
  }

  CaseResult judge(const Tampering& tamper) {
    const TempFolder folder;
    write_copy(tamper, folder / "trace.h5");
    return judge(Trace({folder / "trace.h5"}));
  }

  void write_copy(const Tampering& tamper, const Path& path) const {
    const Trace& original = untouched();
    TraceWriter writer(path, original.layout_json());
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

  std::string found(const Tampering& tamper) { return first_finding(judge(tamper).judgement); }

  void copy(StoredPiece piece, const Tampering& tamper, TraceWriter& writer) const {
    Array numbers = widen(untouched().values(piece));
    tamper.numbers(piece, numbers);
    if (!tamper.piece(piece)) return;
    const HostTensor values = narrow(numbers, piece.dtype);
    piece.position ? writer.add_values(piece, values) : writer.add_hash(piece, values);
  }

  Scenario scenario;
  SeedData seed = make_seed(scenario.workload, scenario.seed_dir);
  ThreadPool pool{1};
  Progress silent;
  Oracle oracle{scenario.workload, seed, Maker::engine, {Precision::fp32}, {1, 8}, pool, silent};
};

// tp = 2
class StoredRun : public TamperedRun {
 protected:
  StoredRun() : TamperedRun(read_scenario(test_data("format1/scenario.toml"))) {}
  const Trace& untouched() const override { return original; }

  Trace original{{test_data("format1/trace.h5")}};
};

class ResumedRun : public TamperedRun {
 protected:
  ResumedRun()
      : TamperedRun(small_scenario({{"training.steps=2", "model.frozen=[model.layers.1]"},
                                    {"recompute=true,resume_at=1"}})) {}
  const Trace& untouched() const override { return original; }

  // Changes the last bit of a tensor's first element.
  static Tampering nudge(const TensorKey& key) {
    return {.numbers = [key](const Piece& piece, Array& x) {
      if (piece.key == key)
        x.values[0] = std::nextafter(static_cast<float>(x.values[0]), HUGE_VALF);
    }};
  }

  TempFolder out;
  OwnProcesses nobody{60};
  Trace original{run_engine({scenario, seed, scenario.cases.at(0), {1, 2}, {}, out.path()}, pool,
                            nobody, silent)
                     .traces};
};

TEST_F(ResumedRun, IsHeldToTheBitWhereNoRoundOffIsInvolved) {
  EXPECT_TRUE(passes(judge(Tampering{})));
  const std::string frozen = "model.layers.1.mlp.up_proj.weight";
  EXPECT_EQ(found(nudge({1, Kind::weight, frozen})), "update 1 " + frozen);
  EXPECT_EQ(found(nudge({2, Kind::start_exp_avg, "lm_head.weight"})), "state 2 lm_head.weight");
  EXPECT_EQ(found(nudge({2, Kind::activation, "model.layers.2", 1})),
            "activation 2 model.layers.2");
  EXPECT_EQ(found({.piece = [](StoredPiece& p) { return p.key.occurrence == 0; }}),
            "missing 1 token_losses");
}

TEST_F(ResumedRun, MustHaveTheBitsOfTheUninterruptedOne) {
  const auto difference = [&](const Tampering& tamper) {
    write_copy(tamper, out / "other.h5");
    const Trace other({out / "other.h5"});
    const auto finding =
        first_difference({log_of(original), &original}, {log_of(other), &other}, "the other");
    return finding ? finding->explanation.message : "none";
  };
  EXPECT_EQ(difference({}), "none");
  EXPECT_EQ(difference(nudge({2, Kind::weight, "lm_head.weight"})),
            "lm_head.weight after the update is not bit for bit that of the other");
  const auto move_loss = [](LoggedValue& v) {
    if (v.step == 2) v.value = std::nextafter(v.value, 99.0);
    return true;
  };
  EXPECT_THAT(difference({.value = move_loss}), testing::StartsWith("loss is"));
  EXPECT_THAT(difference({.value = [](LoggedValue& v) { return v.step < 2; }}),
              testing::StartsWith("the run has a loss here"));
}

TEST_F(StoredRun, OfFormat1OpensAndPasses) {
  EXPECT_TRUE(passes(judge(original)));
  EXPECT_TRUE(passes(judge(Tampering{})));
}

TEST_F(StoredRun, OfFormat2OpensAndDeclaresTheRolesThatFormat1Implies) {
  const Trace declared({test_data("format2/trace.h5")});
  EXPECT_TRUE(passes(judge(declared)));
  const auto roles_in = [](const Trace& trace) {
    std::map<std::string, Role> roles;
    trace.for_each_call([&](const Call& call) { roles[call.site] = call.role; });
    for (const auto& [key, pieces] : trace.pieces(2)) roles[describe(key)] = pieces.front().role;
    std::erase_if(roles, [](const auto& role) {
      return role.first.find("embed_tokens.weight") != std::string::npos;
    });
    return roles;
  };
  EXPECT_EQ(roles_in(declared), roles_in(original));
  const TensorKey table{2, Kind::gradient, "model.embed_tokens.weight"};
  const StoredPiece piece = declared.pieces(2).at(table).front();
  EXPECT_EQ(piece.role, Role::lookup);
  EXPECT_NEAR(piece.squares.value(), sum_of_squares(declared.values(piece)), 1e-12);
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
