parity_library(scenarios
  SOURCES cases.cpp layout.cpp model_config.cpp scenario.cpp scenario_file.cpp seed.cpp
          seed_folder.cpp settings.cpp workload.cpp
  USES core
  LINKS nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
