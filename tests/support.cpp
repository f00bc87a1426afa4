#include "tests/support.h"

#include <cstdlib>
#include <sstream>

#include <fmt/core.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include "core/environment.h"
#include "core/random.h"
#include "core/text.h"
#include "harness/processes/own_processes.h"
#include "harness/run/matrix.h"
#include "reports/terminal.h"

namespace parity {

Path test_data(const std::string& name) { return Path(PARITY_TEST_DATA) / name; }

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "parity-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path TempFolder::write(const std::string& name, std::string_view bytes) const {
  write_atomically(path_ / name, [&](std::ostream& file) { file << bytes; });
  return path_ / name;
}

Array random_array(const Shape& shape, std::string_view name) {
  Array array = Array::zeros(shape);
  Random(1, name).fill_uniform(array.values);
  for (double& value : array.values) value = 2 * value - 1;
  return array;
}

Problem problem_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    EXPECT_FALSE(error.problem().remedy.empty());
    return error.problem();
  }
  ADD_FAILURE() << "the input was accepted";
  return {};
}

Scenario small_scenario(const Overrides& overrides) {
  const TempFolder folder;
  return read_scenario(folder.write("small.toml", R"(
    seed = 7
    model = {vocab_size = 50, hidden_size = 32, intermediate_size = 46, num_hidden_layers = 4, num_attention_heads = 4, num_key_value_heads = 2}
    data = {global_batch = 12, seq_len = 9}
    training = {steps = 6, validate_every = 3}
  )"),
                       overrides);
}

RunResult run_scenario(const Scenario& scenario, const std::vector<std::string>& faults,
                       int threads) {
  const TempFolder out;
  const RunOptions options{.out = out.path(), .threads = threads, .faults = parse_faults(faults)};
  OwnProcesses workers(60);
  Progress silent;
  RunContext context(options, workers, silent);
  return run_matrix(choose_cases({scenario}, {}), context);
}

CaseResult run_small(const std::string& layout, const std::vector<std::string>& faults,
                     const std::vector<std::string>& sets) {
  return run_scenario(small_scenario({sets, {layout}}), faults).cases.at(0);
}

testing::AssertionResult passes(const CaseResult& result) {
  if (result.verdict() == Verdict::pass) return testing::AssertionSuccess();
  return testing::AssertionFailure() << to_text({{result}});
}

std::string first_finding(const Judgement& judgement) {
  if (judgement.findings().empty()) return "none";
  const Subject& subject = judgement.findings().front().subject;
  return std::string(trimmed(fmt::format("{} {} {}{}", name_of(subject.check), subject.step,
                                         subject.tensor, subject.site)));
}

void check_property(int runs, const std::function<void()>& property) {
  rc::detail::TestParams parameters;
  parameters.seed = std::stoull(environment("PARITY_PROPERTY_SEED").value_or("1"));
  parameters.maxSuccess = runs;
  rc::detail::TestListenerAdapter quiet;
  const auto result =
      rc::detail::checkTestable([&] { property(); }, rc::detail::TestMetadata(), parameters, quiet);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << report.str();
}

}  // namespace parity
