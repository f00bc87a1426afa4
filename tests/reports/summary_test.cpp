// A path need not be UTF-8, but no result.json can carry such a one to the tests in Python.

#include <gmock/gmock.h>

#include "reports/html.h"
#include "reports/junit.h"
#include "reports/markdown.h"
#include "reports/svg.h"

namespace parity {
namespace {

TEST(Reports, ReplaceBytesThatAreNotUtf8) {
  RunResult result{.cases = {{.name = "x\xFFy\xC3z"}}};
  result.cases.front().curves[Metric::loss][1] = 2;
  for (const auto render : {to_html, to_markdown, to_junit, to_svg})
    EXPECT_THAT(render(result), testing::HasSubstr("x\uFFFDy\uFFFDz"));
}

}  // namespace
}  // namespace parity
