"""summary.md, as GitHub's own parser reads it."""

import json
import re
from xml.etree import ElementTree

import cmarkgfm
import pytest
import report_files as results
from cmarkgfm.cmark import Options
from conftest import ROOT
from report_files import AWKWARD, case, files_of, finding, result_of, shown


def summary_of(result):
    markdown = files_of(result)["summary.md"].decode()
    html = cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)
    return ElementTree.fromstring(f"<body>{html}</body>")


def words(element):
    return "".join(element.itertext())


def texts(page, tag):
    return [words(element) for element in page.iter(tag)]


def rows(page):
    return [texts(row, "td") for row in page.findall("table/tbody/tr")]


def test_a_pass_gives_its_figures_its_evidence_and_what_it_left_out():
    result = results.passing()
    (one,) = result["cases"]
    one["coverage"] |= {"by_tensors": [[1, 1], [3, 3]], "by_curves": [[2, 2]]}
    one |= {"checked_steps": [1, 3], "command": "parity run 'a b.toml'"}
    page = summary_of(result)
    assert texts(page, "h2")[0].endswith("✅ pass")
    ((name, _, evidence, loss, reference, _, share),) = rows(page)
    assert (name, evidence) == ("tp2-fp32", "tensors")
    assert loss == f"{one['curves']['loss'][-1][1]:.6f}"
    assert reference == f"{one['reference_curves']['loss'][-1][1]:.6f}"
    assert share.startswith(f"{max(margin['share'] for margin in one['margins']):.2f}")
    assert page.find("p/img").get("src") == "curves.svg"
    assert texts(page, "pre") == ["parity run 'a b.toml'\n"]
    assert "steps 1, 3 by tensors; step 2 by curves alone" in words(page)


def test_the_gravest_cases_come_first_with_their_reasons():
    page = summary_of(results.mixed())
    order = ["fail", "error", "inconclusive", "pass", "skipped"]
    assert [(row[0], row[1].split()[1]) for row in rows(page)] == [(f"a-{v}", v) for v in order]
    for verdict in ("error", "inconclusive", "skipped"):
        assert f"the reason of a-{verdict}" in words(page)
    assert results.failing()["cases"][0]["findings"][0]["message"] in words(page)


def test_causes_are_told_and_their_consequences_counted():
    findings = [finding("the cause"), finding("an echo", follows=0), finding("another cause")]
    page = summary_of(result_of("fail", [case("x", "fail", findings=findings, findings_omitted=5)]))
    told = [item.split(": ")[-1] for item in texts(page.find("ul"), "li")]
    assert told == ["the cause", "another cause", "and 6 more findings"]


@pytest.mark.parametrize(
    ("make", "verdict", "phrases"),
    [
        (results.compared, "fail", ["against a.csv", "nan"]),
        (results.unfinished, "error", ["1 pass, 2 not run", "Not run: later, last"]),
        (results.planned, "pass", ["shapes", "25%", "2.5 GB"]),
        (results.mutated, "fail", ["5 faults: 1 missed, 2 caught", "missed: site=s2,effect=skip"]),
        (results.shrunk, "fail", ["out/minimal.toml", "It needs tp = 2"]),
        (results.bisected, "fail", ["first bad commit is " + "c" * 40, "skipped: no build"]),
        (lambda: results.bisected(commit=None, candidates=["b", "c"]), "fail", ["one of b, c"]),
    ],
)
def test_each_kind_of_result_says_what_it_found(make, verdict, phrases):
    page = summary_of(make())
    assert texts(page, "h2")[0].endswith(verdict)
    for phrase in phrases:
        assert phrase in words(page)


def test_a_result_of_the_first_release_is_read():
    page = summary_of(json.loads((ROOT / "tests/data/format1/result.json").read_text()))
    assert rows(page)[0][:4] == ["tp2-fp32", "✅ pass", "tensors", "2.844643"]


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_a_users_text_stays_text(text):
    def structure(page):
        return [element.tag for element in page.iter() if element.tag != "code"]

    page = summary_of(results.filled_with(text))
    assert structure(page) == structure(summary_of(results.filled_with("plain")))
    assert [row[0] for row in rows(page)[1:]] == [shown(text)] * 3
    assert " ".join(shown(text).split()) in texts(page, "li")
    assert shown(text) + "\n" in texts(page, "pre")
    # GitHub makes mentions, references, emoji and formulas of anything outside code.
    for code in page.iter("code"):
        code.text = " "
    assert not re.search(r"[@#$]|GH-|:\w+:", words(page))


@pytest.mark.unsanitized
@pytest.mark.parametrize("text", ["`| " * 400, "\x1b" * 900, "é" * 1600], ids=range(3))
def test_any_result_fits_into_a_pull_request(text):
    summary = files_of(results.filled_with(text, count=21))["summary.md"]
    assert len(summary) < 60_000
    assert "more in `result.json`" in summary.decode()


@pytest.mark.unsanitized
def test_one_failure_shows_among_a_thousand_cases():
    plain = case("")
    cases = [plain | {"name": f"good{i}"} for i in range(999)] + [case("bad", "fail")]
    page = summary_of(result_of("fail", cases))
    assert rows(page)[0][0] == "bad"
    assert f"and {1000 - len(rows(page))} more" in words(page)
