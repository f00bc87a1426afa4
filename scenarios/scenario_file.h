#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/files.h"
#include "scenarios/settings.h"

namespace parity {

// What the command line changes in a scenario.
struct Overrides {
  std::vector<std::string> sets;     // "training.steps=3"
  std::vector<std::string> layouts;  // "fsdp=2,tp=2"; these replace the file's layouts
};

// All that is needed to read a scenario again, in another process.
struct ScenarioSource {
  std::string path;
  std::string text;
  Overrides overrides;
};

// A scenario's TOML with the overrides applied, before any value has been given a meaning.
struct ScenarioFile {
  Settings top;
  std::map<std::string, Settings> tables;  // model, data, training, check, defaults and trainer
  std::vector<Settings> layouts;
};

ScenarioFile parse_scenario_file(const ScenarioSource& source);

// As it is written in a file.
std::string to_toml(const Setting& setting);

// Adds the keys of an argument such as "fsdp=2,dtype=[fp32,bf16]" to `keys`.
Settings parse_key_list(const std::string& text, Settings keys, std::string_view example);

}  // namespace parity
