import json

import pytest
import report_files as results
from conftest import ROOT
from jsonschema import Draft202012Validator

SCHEMA = json.loads((ROOT / "docs/result.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)


def test_the_schema_is_one():
    Draft202012Validator.check_schema(SCHEMA)


@pytest.mark.parametrize(
    "make",
    [
        results.passing,
        results.failing,
        results.compared,
        results.refused,
        results.mixed,
        results.unfinished,
        results.planned,
        results.mutated,
        results.shrunk,
        results.bisected,
        lambda: json.loads((ROOT / "tests/data/format1/result.json").read_text()),
        lambda: results.result_of("pass", [results.case("x", added=1)], added=1),
    ],
)
def test_results_conform(make):
    VALIDATOR.validate(make())


def test_the_schema_knows_every_field_that_a_run_writes():
    result, kinds = results.failing(), SCHEMA["$defs"]
    (case,) = result["cases"]
    assert result.keys() <= SCHEMA["properties"].keys()
    assert case.keys() <= kinds["case"]["properties"].keys()
    of_findings = kinds["subject"]["properties"] | kinds["finding"]["properties"]
    assert case["findings"][0].keys() <= of_findings.keys()


@pytest.mark.parametrize(
    ("make", "path", "value"),
    [
        (results.passing, ["verdict"], "passed"),
        (results.passing, ["format"], 2),
        (results.passing, ["finished"], False),
        (results.passing, ["pending"], ["later"]),
        (results.passing, ["cases", 0, "verdict"], "Pass"),
        (results.passing, ["cases", 0, "seconds"], "1"),
        (results.passing, ["cases", 0, "curves", "loss", 0], [1, "NaN"]),
        (results.passing, ["cases", 0, "curves", "loss", 0], [1]),
        (results.failing, ["cases", 0, "findings", 0, "check"], "gradiant"),
        (results.refused, ["verdict"], "pass"),
        (results.mutated, ["mutants", 0, "outcome"], "killed"),
        (results.planned, ["cases", 0, "ranks", 0, "bubble"], 25),
    ],
)
def test_a_wrong_value_is_caught(make, path, value):
    holder = result = make()
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    assert not VALIDATOR.is_valid(result)
