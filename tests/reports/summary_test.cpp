// Results that `parity report` refuses, and so never shows to the tests in Python.

#include <gmock/gmock.h>

#include "core/error.h"
#include "reports/junit.h"
#include "reports/markdown.h"
#include "reports/svg.h"

namespace parity {
namespace {

TEST(Summaries, NeverMakeAPassOfAResultThatIsNone) {
  for (const char* json :
       {R"({"verdict": "pass", "finished": false, "cases": [{"verdict": "pass"}]})",
        R"({"verdict": "passed", "cases": [{"verdict": "pass"}]})",
        R"({"verdict": "error", "cases": [], "error": {"cause": "bad input"}})"}) {
    EXPECT_THAT(to_markdown(json), testing::ContainsRegex("^## parity: [^ ]* error")) << json;
    EXPECT_THAT(to_junit(json), testing::HasSubstr("errors=\"1\"")) << json;
  }
}

TEST(Summaries, ReplaceBytesThatAreNotUtf8AndRefuseWhatIsNoResult) {
  const std::string json = R"({"verdict": "pass", "cases": [{"curves": {"loss": [[1, 2]]}, )"
                           "\"name\": \"x\xFFy\xC3z\"}]}";
  for (const auto render : {to_markdown, to_junit, to_svg}) {
    EXPECT_THAT(render(json), testing::HasSubstr("x\uFFFDy\uFFFDz"));
    EXPECT_THROW(render(json.substr(0, 40)), InputError);
  }
}

}  // namespace
}  // namespace parity
