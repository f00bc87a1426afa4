#include "scenarios/scenario.h"

#include <limits>

#include <fmt/core.h>

#include "scenarios/data_config.h"
#include "scenarios/model_config.h"
#include "scenarios/seed_folder.h"
#include "scenarios/training_config.h"

namespace parity {
namespace {

constexpr Index kFormat = 1;

struct Preset {
  Index vocab;
  Index hidden;
  Index intermediate;
  Index seq_len;
  Index layers = 8;
  Index heads = 8;
  Index key_value_heads = 4;
  std::optional<double> rope_theta;
};

constexpr std::array<std::string_view, 5> kPresetNames{"tiny", "small", "llama3-8b", "llama3-70b",
                                                       "llama3-405b"};
constexpr std::array<Preset, 5> kPresets{{{512, 64, 192, 64},
                                          {2048, 256, 768, 256},
                                          {128256, 4096, 14336, 8192, 32, 32, 8, 500000},
                                          {128256, 8192, 28672, 8192, 80, 64, 8, 500000},
                                          {128256, 16384, 53248, 8192, 126, 128, 8, 500000}}};

Settings keys_of(const Preset& preset, const Location& where) {
  Settings keys("model", where);
  keys.set("vocab_size", {.where = where, .value = preset.vocab});
  keys.set("hidden_size", {.where = where, .value = preset.hidden});
  keys.set("intermediate_size", {.where = where, .value = preset.intermediate});
  keys.set("num_hidden_layers", {.where = where, .value = preset.layers});
  keys.set("num_attention_heads", {.where = where, .value = preset.heads});
  keys.set("num_key_value_heads", {.where = where, .value = preset.key_value_heads});
  if (preset.rope_theta) keys.set("rope_theta", {.where = where, .value = *preset.rope_theta});
  keys.set("rms_norm_eps", {.where = where, .value = 1e-5});
  return keys;
}

// The folder's model. A key of the scenario may repeat it, but not change it, except to build a
// family on a plain Llama.
ModelConfig read_stored_model(const Path& folder, const Settings& stated) {
  Settings stored = parse_config_json(folder / kConfigFile);
  const bool is_plain = read_model_config(stored).family == Family::llama;
  for (const auto& [name, setting] : stated.entries()) {
    if (is_plain && is_family_key(name)) stored.set(name, setting);
  }
  const ModelConfig model = read_model_config(stored);
  for (const auto& [name, setting] : stated.entries()) {
    // A changed size is a contradiction even where it would not give a valid model.
    const auto original = stored.entries().find(name);
    const bool other_size = original != stored.entries().end() &&
                            std::holds_alternative<Index>(original->second.value) &&
                            original->second.written() != setting.written();
    Settings changed = stored;
    changed.set(name, setting);
    if (other_size || read_model_config(changed) != model) {
      setting.reject(fmt::format("contradicts {}", (folder / kConfigFile).string()),
                     "seed_dir fixes the model; remove the key or the preset that sets it");
    }
  }
  return model;
}

void read_frozen(const Setting& modules, ModelConfig& model) {
  const std::vector<WeightSpec> weights = weights_of(model);
  for (const Setting& module : modules.list()) {
    const std::string& name = model.frozen.emplace_back(module.text());
    if (std::ranges::any_of(weights, [&](const auto& w) { return lies_in(w.name, name); }))
      continue;
    module.reject("matches no weight",
                  fmt::format("name a weight or a module, as in \"model.layers.0\" or \"{}\"",
                              model.head_weight()));
  }
  if (std::ranges::all_of(weights_of(model), &WeightSpec::frozen)) {
    modules.reject("leaves no weight to train", "freeze less");
  }
}

void read_model(Settings table, Scenario& scenario) {
  const auto named = table.take("preset");
  const auto frozen = table.take("frozen");
  const Preset& preset = kPresets.at(named ? named->choice(kPresetNames) : 0);

  Settings keys("model", table.where());
  if (named || !scenario.seed_dir) keys = keys_of(preset, named ? named->where : table.where());
  keys.set_all(table);
  scenario.workload.model =
      scenario.seed_dir ? read_stored_model(*scenario.seed_dir, keys) : read_model_config(keys);
  if (frozen) read_frozen(*frozen, scenario.workload.model);
  scenario.workload.data.seq_len = preset.seq_len;
}

std::optional<std::set<int>> read_checked_steps(Settings table, const TrainingConfig& training) {
  const auto setting = table.take("steps");
  table.reject_unknown();
  if (!setting) return std::nullopt;

  std::set<int> steps;
  if (const auto* listed = std::get_if<Setting::List>(&setting->value)) {
    for (const Setting& step : *listed)
      steps.insert(static_cast<int>(step.integer(training.first_step(), training.steps)));
  } else if (setting->written() == "\"all\"") {
    steps = training.all_steps();
  }
  if (steps.empty()) setting->reject("names no steps", "write \"all\", or a list like [1, 2, 10]");
  return steps;
}

void read_top(Settings top, Scenario& scenario) {
  if (const auto format = top.take("format"); format && format->integer(1, 1000) != kFormat) {
    format->reject(fmt::format("is newer than this version, which reads format {}", kFormat),
                   "upgrade parity");
  }
  if (const auto seed = top.take("seed")) {
    scenario.workload.seed = seed->integer(0, std::numeric_limits<Index>::max());
  }
  if (const auto folder = top.take("seed_dir")) {
    scenario.seed_dir = folder->path();
    scenario.model_where = folder->where;
    std::error_code ignored;
    if (!std::filesystem::is_directory(*scenario.seed_dir, ignored)) {
      folder->reject(fmt::format("is not a folder (looked for {})", scenario.seed_dir->string()),
                     "name a folder that holds config.json and model.safetensors");
    }
  }
  top.reject_unknown();
}

}  // namespace

Scenario read_scenario(const Path& path, const Overrides& overrides) {
  return read_scenario(ScenarioSource{path, read_text(path), overrides});
}

Scenario read_scenario(const ScenarioSource& source) {
  const ScenarioFile file = parse_scenario_file(source);
  Scenario scenario{.source = source, .model_where = file.tables.at("model").where()};
  Workload& workload = scenario.workload;

  read_top(file.top, scenario);
  read_model(file.tables.at("model"), scenario);
  std::optional<StoredBatchCounts> stored;
  if (scenario.seed_dir) stored = inspect_seed_folder(*scenario.seed_dir, workload.model);
  workload.data = read_data_config(file.tables.at("data"), workload.data, workload.model, stored);
  workload.training = read_training(file.tables.at("training"), workload.model, stored);
  scenario.checked_steps = read_checked_steps(file.tables.at("check"), workload.training);
  // An empty table has a line too, and must not stand for the engine.
  if (const Settings& trainer = file.tables.at("trainer");
      !trainer.entries().empty() || trainer.where().line > 0) {
    scenario.trainer = read_trainer(trainer, source.path, workload);
  }
  scenario.cases = read_cases(file.tables.at("defaults"), file.layouts, workload.training,
                              scenario.has_own_model() ? nullptr : &workload);
  if (scenario.trainer) require_possible(*scenario.trainer, scenario.cases);
  return scenario;
}

}  // namespace parity
