#include "harness/run/shipped_suites.h"

#include <set>

#include "core/child_process.h"
#include "core/error.h"
#include "core/text.h"

namespace parity {
namespace {

std::string remedy_for_unknown_suite(const std::string& typed,
                                     const std::vector<std::string>& suites) {
  if (suites.empty()) {
    return "give the path of a scenario file; the shipped suites are missing from "
           "../share/parity/suites, seen from this program";
  }
  if (const auto nearest = nearest_word(typed, suites)) return "did you mean " + *nearest + "?";
  std::string remedy = "give the path of a scenario file, or one of:";
  for (const std::string& suite : suites) remedy += " " + suite + ",";
  remedy.pop_back();
  return remedy;
}

}  // namespace

std::optional<Path> suites_folder() {
  const Path programs = own_program().parent_path();
  for (const Path& root : {programs /* a build tree */, programs.parent_path()}) {
    std::error_code absent;
    Path folder = std::filesystem::canonical(root / "share/parity/suites", absent);
    if (!absent) return folder;
  }
  return std::nullopt;
}

std::vector<std::string> shipped_suites() {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& file :
       std::filesystem::directory_iterator(suites_folder().value_or(""), absent)) {
    if (file.path().extension() == ".toml") names.insert(file.path().stem());
  }
  return {names.begin(), names.end()};
}

Path find_scenario(const std::string& typed) {
  // A folder does not hide a suite: it may well hold that suite's results.
  std::error_code absent;
  const bool is_folder = std::filesystem::is_directory(typed, absent);
  const bool exists = std::filesystem::exists(std::filesystem::symlink_status(typed, absent));
  if (typed.find('/') != std::string::npos || (exists && !is_folder)) return typed;

  const std::vector<std::string> suites = shipped_suites();
  for (const std::string& suite : suites) {
    if (typed == suite || typed == suite + ".toml")
      return suites_folder().value() / (suite + ".toml");
  }
  if (exists || typed.find('.') != std::string::npos) return typed;
  const bool lacks_ending = std::filesystem::exists(typed + ".toml", absent);
  throw InputError({typed, "there is no such file, and no shipped suite of this name",
                    lacks_ending ? "did you mean " + typed + ".toml?"
                                 : remedy_for_unknown_suite(typed, suites)});
}

}  // namespace parity
