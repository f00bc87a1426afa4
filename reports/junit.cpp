#include "reports/junit.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text.h"
#include "reports/markup.h"
#include "reports/wording.h"

namespace parity {
namespace junit {
namespace {

constexpr std::size_t kLongestLine = 10'000;

struct TestCase {
  std::string group;
  std::string name;
  Verdict verdict = Verdict::error;
  std::string type;
  std::string message;
  std::string details;
  std::string output;
  double seconds = 0;
};

TestCase test_of(const CaseResult& one) {
  const std::vector<std::string> causes = causes_of(one.judgement);
  const std::string reason = one.reason().value_or("");
  TestCase test{.group = "cases",
                .name = one.name,
                .verdict = one.verdict(),
                .type = std::string(name_of(one.verdict())),
                .message = causes.empty() ? reason : causes.front(),
                .output = one.output,
                .seconds = one.seconds};
  if (!reason.empty()) test.details = reason + "\n";
  for (const std::string& cause : causes) test.details += cause + "\n";
  const Index more = one.judgement.count() - std::ssize(causes);
  if (more > 0) test.details += fmt::format("and {}\n", counted(more, "more finding"));
  if (!one.command.empty()) test.details += fmt::format("to reproduce: {}\n", one.command);
  const auto add_line = [&](const std::string& line) {
    if (!test.output.empty() && !test.output.ends_with('\n')) test.output += '\n';
    test.output += line;
  };
  if (const auto coverage = describe(one.judgement.coverage())) add_line("coverage: " + *coverage);
  for (const std::string& note : one.judgement.notes()) add_line("note: " + note);
  return test;
}

TestCase test_of(const Mutant& mutant) {
  constexpr std::array kMessages{"", "this fault was not caught", "it changes only round-off",
                                 "it changes nothing"};
  const int outcome = static_cast<int>(mutant.outcome());
  return {.group = "mutants." + mutant.case_name,
          .name = mutant.fault,
          .verdict = verdict_like(mutant.outcome()),
          .type = std::string(name_of(mutant.outcome())),
          .message = kMessages.at(outcome),
          .output = mutant.finding ? describe(*mutant.finding) : ""};
}

std::vector<TestCase> tests_of(const RunResult& result) {
  std::vector<TestCase> tests;
  for (const CaseResult& one : result.cases) tests.push_back(test_of(one));
  for (const std::string& name : result.pending) {
    tests.push_back({"cases", name, Verdict::error, "pending", "this case has not run"});
  }
  for (const Mutant& mutant : result.mutants) tests.push_back(test_of(mutant));

  // Readers of JUnit see only testcases, so a verdict that none of them explains needs its own.
  const auto is_red = [](const TestCase& test) { return is_graver(test.verdict, Verdict::pass); };
  const Verdict verdict = result.verdict();
  if (verdict != Verdict::pass && (result.reason() || std::ranges::none_of(tests, is_red))) {
    tests.push_back({"result", "verdict", verdict, std::string(name_of(verdict)),
                     result.reason().value_or("nothing was judged")});
  }
  return tests;
}

// Empty for a pass. JUnit has no word for inconclusive, and "skipped" would leave a build green.
std::string_view element_of(Verdict verdict) {
  if (verdict == Verdict::pass) return "";
  if (verdict == Verdict::skipped) return "skipped";
  return verdict == Verdict::fail ? "failure" : "error";
}

std::string written(const TestCase& test) {
  const auto attribute = [](const std::string& text) { return markup::xml(text, kLongestLine); };
  std::string xml =
      fmt::format("    <testcase classname=\"parity.{}\" name=\"{}\" time=\"{:.3f}\">\n",
                  attribute(test.group), attribute(test.name), test.seconds);
  if (test.verdict == Verdict::skipped) {
    xml += fmt::format("      <skipped message=\"{}\"/>\n", attribute(test.message));
  } else if (test.verdict != Verdict::pass) {
    xml += fmt::format("      <{0} type=\"{1}\" message=\"{2}\">{3}</{0}>\n",
                       element_of(test.verdict), attribute(test.type), attribute(test.message),
                       markup::xml_lines(test.details, kLongestLine));
  }
  if (!test.output.empty()) {
    xml += fmt::format("      <system-out>{}</system-out>\n",
                       markup::xml_lines(test.output, kLongestLine));
  }
  return xml + "    </testcase>\n";
}

std::string suite_of(const RunResult& result) {
  const std::vector<TestCase> tests = tests_of(result);
  const auto count = [&](std::string_view element) {
    return std::ranges::count(tests, element,
                              [](const TestCase& test) { return element_of(test.verdict); });
  };
  std::string body;
  double seconds = 0;
  for (const TestCase& test : tests) {
    body += written(test);
    seconds += test.seconds;
  }
  const std::string name = fmt::format("parity {}{}", result.command,
                                       result.shard ? ", " + describe(*result.shard) : "");
  return fmt::format(R"(  <testsuite name="{}" tests="{}" failures="{}" errors="{}" skipped="{}")"
                     " time=\"{:.3f}\">\n{}  </testsuite>\n",
                     markup::xml(trimmed(name), kLongestLine), tests.size(), count("failure"),
                     count("error"), count("skipped"), seconds, body);
}

}  // namespace
}  // namespace junit

std::string to_junit(const RunResult& result) {
  return fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n{}</testsuites>\n",
                     junit::suite_of(result));
}

}  // namespace parity
