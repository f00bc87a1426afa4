#include <set>

#include "core/safetensors.h"
#include "scenarios/seed_folder.h"
#include "tests/support.h"

namespace parity {
namespace {

using testing::HasSubstr;

class SeedFolder : public testing::Test {
 protected:
  SeedFolder() { write_seed_folder(folder.path(), workload, seed); }

  Scenario reopen(std::vector<std::string> sets = {}) const {
    sets.emplace_back("training.steps=6");
    return read_scenario(folder.write("scenario.toml", "seed_dir = '.'"), {sets});
  }

  Problem problem_after(const std::function<void(Weights&)>& change,
                        const char* file = "model.safetensors") const {
    const SafetensorsFile stored(folder / file);
    Weights tensors;
    for (const auto& [name, entry] : stored.entries()) tensors[name] = stored.read(name);
    const Weights original = tensors;
    change(tensors);
    write_safetensors(folder / file, tensors, {});
    Problem problem = problem_of([&] { make_seed(reopen().workload, folder.path()); });
    write_safetensors(folder / file, original, {});
    return problem;
  }

  TempFolder folder;
  Workload workload = small_scenario({}).workload;
  SeedData seed = make_seed(workload, std::nullopt);
};

TEST_F(SeedFolder, GivesBackTheModelWeightsAndBatches) {
  const Scenario scenario = reopen();
  const SeedData read = make_seed(scenario.workload, scenario.seed_dir);
  EXPECT_EQ(scenario.workload.model, workload.model);
  EXPECT_TRUE(read.weights == seed.weights);
  EXPECT_EQ(read.batches->train(6, {3, 4}).labels, seed.batches->train(6, {3, 4}).labels);
  EXPECT_EQ(read.batches->validation(1, {0, 12}).input_ids,
            seed.batches->validation(1, {0, 12}).input_ids);
}

TEST_F(SeedFolder, RowsHaveUnequalLabelCountsAndDoNotDependOnHowTheyAreSplit) {
  std::set<Index> counts;
  std::vector<Index> joined;
  for (Index row = 0; row < 12; ++row) {
    const Batch one = seed.batches->train(2, {row, 1});
    counts.insert(one.label_count());
    joined.insert(joined.end(), one.labels.begin(), one.labels.end());
  }
  EXPECT_GT(counts.size(), 2);
  EXPECT_EQ(joined, seed.batches->train(2, {0, 12}).labels);
}

TEST_F(SeedFolder, WidensBf16Weights) {
  Weights halves;
  for (const auto& [name, weight] : seed.weights) halves[name] = narrow(widen(weight), Dtype::bf16);
  write_safetensors(folder / "model.safetensors", halves, {});
  const HostTensor read = make_seed(workload, folder.path()).weights.at("lm_head.weight");
  EXPECT_EQ(read.dtype, Dtype::fp32);
  EXPECT_EQ(widen(read).values, widen(halves.at("lm_head.weight")).values);
}

TEST_F(SeedFolder, RefusesAKeyThatContradictsIt) {
  EXPECT_EQ(reopen({"model.hidden_size=32"}).workload.model, workload.model);
  for (const char* set : {"model.hidden_size=64", "model.preset=tiny", "data.seq_len=8"}) {
    EXPECT_THAT(problem_of([&] { reopen({set}); }).cause, HasSubstr("contradicts"));
  }
}

TEST_F(SeedFolder, RefusesAnUnimplementedFeatureByName) {
  const std::string config = read_text(folder / "config.json");
  for (const std::string key : {"rope_scaling", "sliding_window", "num_local_experts"}) {
    folder.write("config.json", config.substr(0, config.rfind('}')) + ",\"" + key + "\": 4}");
    EXPECT_THAT(problem_of([&] { reopen(); }).cause, HasSubstr(key));
  }
}

TEST_F(SeedFolder, RefusesTensorsThatDoNotFitTheModel) {
  const std::string name = "model.norm.weight";
  const HostTensor short_one = HostTensor::zeros(Dtype::fp32, {31});
  EXPECT_THAT(problem_after([&](Weights& w) { w.erase(name); }).cause, HasSubstr(name));
  EXPECT_THAT(problem_after([&](Weights& w) { w[name] = short_one; }).cause, HasSubstr("[31]"));
  EXPECT_THAT(problem_after([&](Weights& w) { w["lm_head.bias"] = short_one; }).cause,
              HasSubstr("lm_head.bias"));
  const auto spoil = [](Weights& w) { w["train.input_ids"].as<Index>()[10] = 50; };
  EXPECT_THAT(problem_after(spoil, "batches.safetensors").cause,
              HasSubstr("train.input_ids[0, 1, 1] = 50 is outside the vocabulary"));
}

TEST_F(SeedFolder, NeverReplacesSomebodyElsesModel) {
  write_seed_folder(folder.path(), workload, seed);
  write_safetensors(folder / "model.safetensors", seed.weights, {});
  EXPECT_THAT(problem_of([&] { write_seed_folder(folder.path(), workload, seed); }).cause,
              HasSubstr("parity did not write it"));
}

}  // namespace
}  // namespace parity
