#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compare/result.h"
#include "core/error.h"
#include "core/host_tensor.h"
#include "scenarios/scenario.h"

namespace parity {

Path test_data(const std::string& name);

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const Path& path() const { return path_; }
  Path operator/(const std::string& name) const { return path_ / name; }
  Path write(const std::string& name, std::string_view bytes) const;

 private:
  Path path_;
};

// Values from U(−1, 1).
Array random_array(const Shape& shape, std::string_view name);

// Fails the test unless `action` throws InputError.
Problem problem_of(const std::function<void()>& action);

// Four small layers, with sizes that few meshes divide evenly. Six steps, validating at 3 and 6.
Scenario small_scenario(const Overrides& overrides);

RunResult run_scenario(const Scenario& scenario, const std::vector<std::string>& faults = {},
                       int threads = 2);

// The small scenario's one case in `layout`.
CaseResult run_small(const std::string& layout, const std::vector<std::string>& faults = {},
                     const std::vector<std::string>& sets = {});

testing::AssertionResult passes(const CaseResult& result);

// "gradient 3 model.norm.weight": the first finding's check, step, and tensor or site.
std::string first_finding(const Judgement& judgement);

// Runs a RapidCheck property from a fixed seed, or from PARITY_PROPERTY_SEED.
void check_property(int runs, const std::function<void()>& property);

}  // namespace parity
