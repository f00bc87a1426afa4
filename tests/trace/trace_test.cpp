#include "tests/support.h"
#include "trace/matcher.h"
#include "trace/reader.h"
#include "trace/writer.h"

namespace parity {
namespace {

using testing::HasSubstr;

Call call(int rank, CallKind kind, int peer = -1) {
  return {.step = 1,
          .rank = rank,
          .site = "somewhere",
          .kind = kind,
          .group = std::make_shared<Group>(Group{"pp", {0, 1, 2}}),
          .peer = peer,
          .shape = {2, 3}};
}

Piece some_piece() {
  const TensorKey key{2, Kind::validation_activation, "größe", 1};
  return {key, 4, 3, Box::whole({5, 3}).narrowed(0, {1, 2}), 1, 2};
}

TEST(Trace, GivesBackWhatWasWrittenInEveryDtype) {
  for (const Dtype dtype : {Dtype::fp64, Dtype::fp32, Dtype::bf16}) {
    const TempFolder folder;
    const Piece piece = some_piece();
    const HostTensor values = narrow(random_array({2, 3}, "x"), dtype);
    {
      TraceWriter writer(folder / "trace.h5", "{}");
      writer.add_values(piece, values);
      writer.add_hash(piece, values);
      writer.add_call(call(0, CallKind::send, 2));
      writer.add_metric(2, 3, Metric::val_loss, 0.1);
      writer.complete();
    }
    const Trace trace({folder / "trace.h5"});
    EXPECT_TRUE(trace.complete());
    const std::vector<StoredPiece> stored = trace.pieces(2).at(piece.key);
    ASSERT_EQ(stored.size(), 2);
    EXPECT_EQ(stored[0].box, piece.box);
    EXPECT_EQ(std::tuple(stored[0].place, stored[0].rank, stored[0].term, stored[0].terms),
              std::tuple(4, 3, 1, 2));
    EXPECT_EQ(trace.values(stored[0]), values);
    EXPECT_EQ(stored[1].hash, stored[0].hash);
    EXPECT_FALSE(stored[1].position);
    EXPECT_EQ(trace.logged_values().at(0).value, 0.1);
    std::string calls;
    trace.for_each_call([&](const Call& read) { calls += describe(read); });
    EXPECT_EQ(calls, "rank 0 sends fp32 [2, 3] to rank 2 at somewhere");
  }
}

TEST(Trace, StoresEqualValuesOnceAndTensorsOfAnySizeWhole) {
  const TempFolder folder;
  const auto values_of = [](Index size, int variant) {
    return narrow(random_array({size}, std::to_string(variant)), Dtype::fp32);
  };
  const std::vector<Index> sizes{3, 40000, 40001, 70000, 0, 5};
  {
    TraceWriter writer(folder / "trace.h5", "{}");
    for (const int step : {1, 2, 3}) {
      for (const Index size : sizes) {
        const Piece piece{{step, Kind::weight, std::to_string(size)}, 0, 0, Box::whole({size})};
        writer.add_values(piece, values_of(size, step / 3));
      }
    }
    writer.complete();
  }
  const Trace trace({folder / "trace.h5"});
  for (const Index size : sizes) {
    const auto at = [&](int step) {
      return trace.pieces(step).at({step, Kind::weight, std::to_string(size)}).front();
    };
    EXPECT_EQ(at(2).position, at(1).position);
    for (const int step : {1, 2, 3}) EXPECT_EQ(trace.values(at(step)), values_of(size, step / 3));
  }
}

TEST(Trace, WithoutItsMarkIsIncompleteAndWhenDamagedIsRefused) {
  const TempFolder folder;
  const HostTensor values = narrow(random_array({2, 3}, "x"), Dtype::fp64);
  {
    TraceWriter writer(folder / "trace.h5", "{}");
    writer.add_values(some_piece(), values);
    writer.flush();
  }
  EXPECT_FALSE(Trace({folder / "trace.h5"}).complete());

  std::string bytes = read_text(folder / "trace.h5");
  const Path cut = folder.write("cut.h5", bytes.substr(0, bytes.size() / 2));
  EXPECT_THAT(problem_of([&] { const Trace trace({cut}); }).cause, HasSubstr("cut off"));

  bytes.at(bytes.find(values.as<char>().data(), 0, values.bytes.size())) ^= 1;
  const Trace flipped({folder.write("flipped.h5", bytes)});
  EXPECT_THAT(problem_of([&] { flipped.values(flipped.pieces(2).begin()->second[0]); }).cause,
              HasSubstr("do not match their hash"));
}

TEST(CallMatcher, NamesTheWayInWhichTwoCallsDiffer) {
  using enum Mismatch::Aspect;
  const auto aspect_after = [](CallKind kind, const std::function<void(Call&)>& change) {
    Call second =
        call(1, kind == CallKind::send ? CallKind::receive : kind, is_transfer(kind) ? 0 : -1);
    change(second);
    CallMatcher matcher;
    matcher.add(call(0, kind, is_transfer(kind) ? 1 : -1));
    const auto mismatch = matcher.add(second).mismatch;
    return mismatch ? std::optional(mismatch->aspect) : std::nullopt;
  };
  for (const CallKind kind : {CallKind::send, CallKind::all_reduce}) {
    EXPECT_EQ(aspect_after(kind, [](Call& /*c*/) {}), std::nullopt);
    EXPECT_EQ(aspect_after(kind, [](Call& c) { c.dtype = Dtype::bf16; }), dtype);
    EXPECT_EQ(aspect_after(kind, [](Call& c) { c.shape = {3, 2}; }), shape);
    EXPECT_EQ(aspect_after(kind, [](Call& c) { c.step = 2; }), order);
  }
  EXPECT_EQ(aspect_after(CallKind::send, [](Call& c) { c.cargo.microbatch = 1; }), order);
  EXPECT_EQ(aspect_after(CallKind::broadcast, [](Call& c) { c.peer = 1; }), order);
  EXPECT_EQ(aspect_after(CallKind::all_reduce, [](Call& c) { c.site = "elsewhere"; }), order);
  EXPECT_EQ(aspect_after(CallKind::all_reduce, [](Call& c) { c.reduction = Reduction::max; }),
            reduction);
}

TEST(CallMatcher, KnowsWhoIsStillAwaited) {
  CallMatcher matcher;
  matcher.add(call(0, CallKind::all_gather));
  EXPECT_FALSE(matcher.add(call(2, CallKind::all_gather)).complete);
  EXPECT_THAT(matcher.open().begin()->second.absent(), testing::ElementsAre(1));
  EXPECT_TRUE(matcher.add(call(1, CallKind::all_gather)).complete);
  EXPECT_TRUE(matcher.open().empty());
}

}  // namespace
}  // namespace parity
