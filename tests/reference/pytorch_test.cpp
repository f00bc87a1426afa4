// The reference against numbers that PyTorch computed: see data/pytorch/make_fixture.py.
#include "compare/tensor_rules.h"
#include "core/safetensors.h"
#include "reference/model.h"
#include "reference/optimizer.h"
#include "reference/training.h"
#include "scenarios/seed_folder.h"
#include "tests/support.h"

namespace parity::reference {
namespace {

class PyTorchFixture : public testing::Test {
 protected:
  void expect_equal(const std::string& name, const Array& actual) const {
    const Array expected = widen(expected_file.read(name));
    ASSERT_EQ(actual.shape, expected.shape) << name;
    EXPECT_LE(relative_error(actual.values, expected.values), 1e-12) << name;
  }

  Evaluation first_step(Dtype dtype) const {
    return gradients(workload.model, initial_state(seed.weights).weights,
                     seed.batches->train(1, {0, workload.data.global_batch}), dtype,
                     Keep::block_outputs);
  }

  Workload workload = read_scenario(test_data("pytorch/scenario.toml")).workload;
  Seed seed = make_seed(workload, test_data("pytorch"));
  SafetensorsFile expected_file{test_data("pytorch/expected.safetensors")};
};

TEST_F(PyTorchFixture, BlockOutputsAndAllGradientsAgree) {
  const Evaluation result = first_step(Dtype::fp64);
  ASSERT_EQ(result.blocks.size(), 6);
  for (const BlockOutput& block : result.blocks) {
    expect_equal("output/" + block.name, block.value);
    expect_equal("output_gradient/" + block.name, block.gradient);
  }
  for (const auto& [name, weight] : seed.weights) {
    expect_equal("gradient/" + name, result.gradients.at(name));
  }
}

TEST_F(PyTorchFixture, CurvesAndFinalWeightsAgree) {
  const reference::Run run = train(workload, seed, Dtype::fp64);
  for (const Metric metric : kMetrics) {
    Array curve{{std::ssize(run.curves[metric])}};
    for (const auto& [step, value] : run.curves[metric]) curve.values.push_back(value);
    expect_equal(std::string(name_of(metric)), curve);
  }
  for (const auto& [name, weight] : seed.weights) {
    expect_equal("final/" + name, run.final_weights.at(name));
  }
}

// Limits are multiples of this error, so too large a one would let bugs pass.
TEST_F(PyTorchFixture, NarrowDtypesErrByAFewUnitsOfRoundOff) {
  const Array exact = widen(expected_file.read("gradient/lm_head.weight"));
  for (const Dtype dtype : {Dtype::fp32, Dtype::bf16}) {
    const Array rounded = first_step(dtype).gradients.at("lm_head.weight");
    const double units = relative_error(rounded.values, exact.values) / unit_roundoff(dtype);
    EXPECT_GT(units, 0.5);
    EXPECT_LT(units, 8);
  }
}

}  // namespace
}  // namespace parity::reference
