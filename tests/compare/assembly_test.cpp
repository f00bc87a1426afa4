#include "compare/assembly.h"

#include "tests/support.h"
#include "trace/writer.h"

namespace parity {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// A [4, 3] gradient, of which ranks record rows.
class Assembly : public testing::Test {
 protected:
  struct Rows {
    int rank = 0;
    Range rows;
    double value = 1;
    int term = 0;
    int terms = 1;
    Dtype dtype = Dtype::fp32;
    Shape global{4, 3};
  };

  std::optional<Assembled> assemble(const std::vector<Rows>& pieces) {
    const TempFolder folder;
    const TensorKey key{1, Kind::gradient, "w"};
    {
      TraceWriter writer(folder / "trace.h5", "{}");
      for (const Rows& piece : pieces) {
        const Box box = Box::whole(piece.global).narrowed(0, piece.rows);
        const Array values{box.extent, std::vector(box.extent.elements(), piece.value)};
        writer.add_values({key, 0, piece.rank, box, piece.term, piece.terms},
                          narrow(values, piece.dtype));
      }
      writer.complete();
    }
    const Trace trace({folder / "trace.h5"});
    return StepRecord(trace, 1, judgement).values({key, Dtype::fp32, {4, 3}});
  }

  const Explanation& explanation() const { return judgement.findings().at(0).explanation; }

  Judgement judgement;
};

TEST_F(Assembly, JoinsUnevenEmptyAndReplicatedShards) {
  const auto tensor = assemble({{0, {0, 3}, 1}, {1, {3, 1}, 2}, {2, {4, 0}}, {3, {3, 1}, 2}});
  EXPECT_THAT(tensor.value().array.values, ElementsAre(1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2));
  EXPECT_THAT(tensor.value().ranks_holding([](Index i) { return i == 10; }), ElementsAre(1, 3));
  EXPECT_EQ(first_finding(judgement), "none");
}

TEST_F(Assembly, AddsTheTermsOfASum) {
  EXPECT_THAT(assemble({{0, {0, 4}, 1, 0, 2}, {1, {0, 4}, 2, 1, 2}}).value().array.values,
              testing::Each(3));
  EXPECT_EQ(first_finding(judgement), "none");
}

TEST_F(Assembly, AnAbsentTensorIsAFinding) {
  EXPECT_FALSE(assemble({}));
  EXPECT_EQ(first_finding(judgement), "missing 1 w");
}

TEST_F(Assembly, AHoleIsAFinding) {
  EXPECT_FALSE(assemble({{0, {0, 2}}, {1, {3, 1}}}));
  EXPECT_THAT(explanation().message, HasSubstr("lacks 3 of 12 elements, the first at [2, 0]"));
}

TEST_F(Assembly, AMissingTermIsAFinding) {
  EXPECT_FALSE(assemble({{0, {0, 4}, 1, 0, 2}}));
  EXPECT_THAT(explanation().message, HasSubstr("in term 1 of 2"));
}

TEST_F(Assembly, AnOverlapCannotHideAHole) {
  EXPECT_FALSE(assemble({{0, {0, 2}}, {1, {1, 2}}}));
  EXPECT_EQ(first_finding(judgement), "shape 1 w");
}

TEST_F(Assembly, APieceOutsideTheTensorIsAFinding) {
  EXPECT_FALSE(assemble({{0, {0, 2}}, {1, {2, 3}}}));
  EXPECT_THAT(explanation().ranks, ElementsAre(1));
}

TEST_F(Assembly, AnotherShapeOfEqualSizeIsAFinding) {
  EXPECT_FALSE(assemble({{.rows = {0, 3}, .global = {3, 4}}}));
  EXPECT_THAT(explanation().message, HasSubstr("has the shape [3, 4], but must have [4, 3]"));
}

TEST_F(Assembly, AnotherDtypeIsAFindingEvenIfItIsWider) {
  assemble({{0, {0, 2}}, {.rank = 1, .rows = {2, 2}, .dtype = Dtype::fp64}});
  EXPECT_EQ(first_finding(judgement), "dtype 1 w");
  EXPECT_THAT(explanation().ranks, ElementsAre(1));
}

TEST_F(Assembly, ReplicasMustAgreeInTheLastBit) {
  assemble({{0, {0, 4}, 1}, {1, {0, 4}, 1}, {2, {0, 4}, 1 + 0x1p-23}});
  EXPECT_EQ(first_finding(judgement), "replica 1 w");
  EXPECT_THAT(explanation().ranks, ElementsAre(0, 2));
}

}  // namespace
}  // namespace parity
