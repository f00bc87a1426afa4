parity_library(reports
  SOURCES json.cpp json_reader.cpp progress.cpp terminal.cpp
  USES compare
  LINKS nlohmann_json::nlohmann_json)
target_compile_definitions(parity_reports PRIVATE PARITY_VERSION="${PROJECT_VERSION}")
