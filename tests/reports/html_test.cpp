#include "reports/html.h"

#include <gtest/gtest.h>

#include "core/error.h"

namespace parity {
namespace {

Problem refusal_of_page(const std::string& json) {
  try {
    to_html(json);
  } catch (const InputError& error) {
    return error.problem();
  }
  ADD_FAILURE() << "a page was made of " << json.substr(0, 80);
  return {};
}

TEST(Html, RefusesAResultThatIsCutShort) {
  const Problem problem = refusal_of_page("{\n\"verdict\": \"pass\",\n\"cases\": [");
  EXPECT_EQ(problem.where.line, 3);
  EXPECT_TRUE(problem.cause.starts_with("not JSON")) << problem.cause;
  EXPECT_TRUE(refusal_of_page("").cause.starts_with("not JSON"));
  EXPECT_TRUE(refusal_of_page(std::string(100000, '[')).cause.starts_with("not JSON"));
}

TEST(Html, TakesItsVerdictFromTheTopLevelAlone) {
  for (const char* json : {R"({"cases": [{"verdict": "pass"}]})", R"({"verdict": ["pass"]})",
                           R"({"verdict": "<b>pass"})", R"(["verdict", "pass"])"}) {
    EXPECT_EQ(refusal_of_page(json).cause, "it has no verdict") << json;
  }
}

TEST(Html, NeverCallsAnUnfinishedResultAPass) {
  const std::string page = to_html(R"({"finished": false, "verdict": "pass", "cases": []})");
  EXPECT_NE(page.find("<title>parity: unfinished</title>"), std::string::npos);
}

}  // namespace
}  // namespace parity
