from xml.etree import ElementTree

import pytest
import report_files as results
from report_files import AWKWARD, case, files_of, result_of, shown


def suite_of(result):
    suite = ElementTree.fromstring(files_of(result)["junit.xml"]).find("testsuite")
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for total, tag in totals.items():
        assert int(suite.get(total)) == len(list(suite.iter(tag)))
    return suite


def outcomes(result):
    return {
        test.get("name"): next((part.tag for part in test if part.tag != "system-out"), "passed")
        for test in suite_of(result)
    }


def test_only_a_pass_passes_and_only_a_skip_is_skipped():
    assert outcomes(results.mixed()) == {
        "a-pass": "passed",
        "a-skipped": "skipped",
        "a-fail": "failure",
        "a-error": "error",
        "a-inconclusive": "error",
    }
    assert outcomes(results.passing()) == {"tp2-fp32": "passed"}


def test_cases_that_have_not_run_are_errors():
    found = outcomes(results.unfinished())
    assert (found["done"], found["later"], found["last"]) == ("passed", "error", "error")


def test_a_missed_fault_fails():
    found = outcomes(results.mutated())
    faults = [found[f"site=s{i},effect=skip"] for i in range(5)]
    assert faults == ["passed", "passed", "failure", "skipped", "skipped"]


@pytest.mark.parametrize(
    "make",
    [
        results.refused,
        lambda: result_of("error", [case("x", "skipped")]),
        lambda: result_of("error", [case("x")], reason="shard 2 of 3 is missing"),
        lambda: result_of("pass", [case("x")], finished=False),
        lambda: result_of("error", [case("x", "a verdict of a later version")]),
    ],
)
def test_a_result_that_is_no_pass_has_an_error_even_if_no_case_fails(make):
    assert "error" in outcomes(make()).values()


def test_a_failure_gives_its_cause_and_its_command():
    one = case("x", "fail", command="parity run s.toml --layout tp=2")
    failure = suite_of(result_of("fail", [one])).find("testcase/failure")
    assert failure.get("message").endswith(one["findings"][0]["message"])
    assert one["command"] in failure.text


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_a_users_text_stays_text(text):
    suite, plain = suite_of(results.filled_with(text)), suite_of(results.filled_with("plain"))
    assert [element.tag for element in suite.iter()] == [element.tag for element in plain.iter()]
    assert suite[0].get("name") == shown(text)
    assert suite[0].find("failure").get("message").endswith(shown(text))
    assert suite[0].find("system-out").text.startswith("\n".join(map(shown, text.split("\n"))))
