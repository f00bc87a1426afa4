parity_library(reports
  SOURCES json.cpp terminal.cpp
          junit.cpp markdown.cpp markup.cpp stored_result.cpp svg.cpp
  USES compare
  LINKS nlohmann_json::nlohmann_json RapidJSON)
target_compile_definitions(parity_reports PRIVATE PARITY_VERSION="${PROJECT_VERSION}")
optimise_lightly(junit.cpp markdown.cpp markup.cpp stored_result.cpp svg.cpp)
