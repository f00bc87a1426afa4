"""report.html, in headless Chromium."""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sample_results as samples
from browser import DESKTOP, PHONE, chromium
from conftest import ROOT
from rendering import render, swap_result
from sample_results import case, failing_case, finding, result

in_browser = pytest.mark.unsanitized

HOSTILE = (
    "</script><script>document.title='owned'</script><!--<script>"
    "<img src=x onerror=alert(1)>]]>|&amp;{verdict}\"'\\\x1b[31m\x00\x9b\u202e"
)
AS_SHOWN = HOSTILE[: HOSTILE.index("\x1b")] + r"\x1b[31m\x00\u009b\u202e"
FAULT = "site=model.layers.1.mlp.up_proj/weight_gradient,effect=scale,step=2"
CHART = ".case .chart"


@pytest.fixture(scope="module")
def tab():
    with chromium() as page:
        yield page


@pytest.fixture
def show(tab, tmp_path):
    """Opens a result. Whatever the test then does, the page must log and request nothing."""
    tab.blank()

    def assert_quiet():
        assert tab.complaints() == []
        assert tab.requests() == []

    def open_result(shown, *, unchecked=False, **options):
        assert_quiet()
        file = render(result([case("a")]) if unchecked else shown, tmp_path)
        tab.open(swap_result(file, shown) if unchecked else file, **options)
        return tab

    yield open_result
    assert_quiet()


def heights(page, selector):
    """The heights of the corners of a path. Smaller is higher up."""
    path = page.each(selector, "it.getAttribute('d')")[0]
    return [float(y) for y in re.findall(r"[ML][-\d.]+ ([-\d.]+)", path)]


def visit_every_figure(page):
    """Each figure's first tooltip."""
    tooltips = []
    for index in range(len(page.texts(".figure"))):
        page.evaluate(f"document.querySelectorAll('.figure')[{index}].focus()")
        page.press("ArrowRight")
        tooltips.append(page.text("#tooltip"))
    return tooltips


# Real runs


@in_browser
def test_a_passing_run_shows_its_figures_and_its_values_on_hover(parity, show):
    real = parity("run", "small.toml", "--json").json
    (one,) = real["cases"]
    page = show(real)
    assert page.text("h1") == "✓pass 1 case: 1 pass"
    assert f"{one['name']} {one['curves']['loss'][-1][1]:.6f}" in page.text(".matrix tbody tr")
    assert page.text(".matrix tbody tr").endswith("tensors at 3 of 3 steps")
    assert page.text("#tooltip") == ""

    page.hover(CHART, 0.55)
    loss, reference = (one[key]["loss"][1][1] for key in ("curves", "reference_curves"))
    assert page.text("#tooltip").startswith(
        f"Loss, step 2 {one['name']} {loss:.8f} reference {reference:.8f}"
    )
    page.hover("h1")
    assert page.text("#tooltip") == ""
    assert all(visit_every_figure(page))


@in_browser
def test_a_failing_run_names_its_cause_at_the_top(parity, show):
    real = parity("run", "small.toml", "--json", "--inject", FAULT).json
    page = show(real)
    assert page.text("h1 .badge") == "✕fail"
    assert "model.layers.1.mlp.up_proj.weight" in page.text(".matrix .why")
    assert page.texts(".causes .message")[0] == real["cases"][0]["findings"][0]["message"]
    assert all(visit_every_figure(page))


@in_browser
def test_a_comparison_of_logs_shows_its_baseline_its_weak_evidence_and_a_nan(
    parity, show, tmp_path
):
    (tmp_path / "<b>main.csv").write_text("step,loss\n1,3.5\n2,3.25\n3,3.125\n")
    (tmp_path / "branch.csv").write_text("step,loss\n1,3.5\n2,3.25\n3,nan\n")
    page = show(parity("compare", "<b>main.csv", "branch.csv", "--json").json)
    assert "curves (these cannot prove a run correct) against <b>main.csv" in page.text(".verdict")
    assert "nan" in page.text(".matrix tbody tr:first-child")
    page.hover(CHART, 0.99)
    assert "nan baseline 3.125" in page.text("#tooltip")


@in_browser
def test_bad_input_shows_its_place_cause_and_remedy(parity, show, tmp_path):
    (tmp_path / "bad.toml").write_text("[model]\nhidden_sise = 3\n")
    real = parity("run", "bad.toml", "--json").json
    page = show(real, unchecked=True)
    assert page.text("h1") == "!error No case was judged"
    error = real["error"]
    assert page.text(".callout") == f"bad.toml:2 {error['cause']} Fix: {error['remedy']}"


@in_browser
def test_a_result_without_the_later_fields_is_drawn(show):
    old = json.loads((ROOT / "tests/data/format1/result.json").read_text())
    page = show(old)
    assert page.text("h1 .badge").endswith(old["verdict"])
    tooltips = visit_every_figure(page)
    assert tooltips
    assert all(tooltips)


# The checks on console and network can fail


@pytest.fixture
def server():
    """The address of a server on loopback, and the paths that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


def planted(tmp_path, markup):
    file = render(result([case("a")]), tmp_path)
    file.write_text(file.read_text().replace("</body>", f"{markup}</body>"))
    return file


@in_browser
@pytest.mark.parametrize("script", ["console.error('planted')", "throw new Error('planted')"])
def test_a_planted_console_error_is_seen(tab, tmp_path, script):
    tab.open(planted(tmp_path, f"<script>{script}</script>"))
    assert any("planted" in complaint for complaint in tab.complaints())


@in_browser
def test_a_planted_request_is_seen_and_only_the_policy_stops_it(tab, tmp_path, server):
    address, asked = server
    file = planted(tmp_path, f'<img src="{address}/image"><script src="{address}/code"></script>')
    fetch = f"fetch('{address}/fetch').catch(() => null)"
    tab.open(file)
    tab.evaluate(fetch)
    assert asked == []
    assert any("Content Security Policy" in complaint for complaint in tab.complaints())

    file.write_text(re.sub(r"<meta http-equiv[^>]*>", "", file.read_text()))
    tab.open(file)
    tab.evaluate(fetch)
    assert sorted(asked) == ["/code", "/fetch", "/image"]
    assert sorted(tab.requests()) == [address + path for path in sorted(asked)]


# Users' text


def hostile_result():
    bad = finding(HOSTILE, tensor=HOSTILE[:9], site=HOSTILE, patterns=[HOSTILE])
    one = failing_case(HOSTILE, findings=[bad, bad | {"follows": 0}], notes=[HOSTILE])
    one |= {"output": HOSTILE, "command": HOSTILE, "traces": HOSTILE, "layout": {HOSTILE: HOSTILE}}
    one["shares"] = {"blocks": [HOSTILE], "steps": [1], "values": [[2]]}
    one["timeline"] = [[[HOSTILE, 0, 1]]]
    one["ranks"] = [{"rank": 0, "bubble": 0, "peak_bytes": 1, "sent_bytes": {HOSTILE: 1}}]
    scenarios = [{"path": HOSTILE, "seed": 1, "hash": "0"}]
    other = case("b", verdict="error", reason=HOSTILE)
    return result([one, other], "fail", baseline=HOSTILE, scenarios=scenarios)


def test_no_text_can_end_the_element_that_holds_the_result(tmp_path):
    text = render(hostile_result(), tmp_path).read_text()
    assert text.count("<script") == text.count("</script") == 2
    assert "<!--" not in text.split("</html>")[0]
    assert not re.search(r"[\x00-\x08\x0b-\x1f]", text)
    embedded = json.loads(re.search(r'"application/json">([^<]*)</script>', text)[1])
    for key in ("name", "layout", "command", "output", "notes", "timeline"):
        assert embedded["cases"][0][key] == hostile_result()["cases"][0][key]


@in_browser
def test_names_and_log_text_stay_text(show):
    page = show(hostile_result())
    for selector in (".matrix a", ".case h2", ".message", ".causes .chips", "pre", ".command code"):
        assert page.texts(selector)[0] == AS_SHOWN, selector
    for selector in (".product", ".verdict .facts", ".reference", ".why", ".notes", "footer"):
        assert AS_SHOWN in page.text(selector), selector
    assert all(AS_SHOWN in tooltip for tooltip in visit_every_figure(page))
    assert page.each("img, main script", "it.tagName") == []
    assert page.evaluate("document.title") == "parity: fail. 2 cases: 1 fail, 1 error"


@in_browser
def test_faults_and_commit_subjects_stay_text(show):
    mutated, bisected = samples.mutate(1), samples.bisected()
    mutated["mutants"][0]["fault"] = bisected["commits"][-1]["subject"] = HOSTILE
    assert AS_SHOWN in show(mutated).text("td code")
    assert show(bisected).text(".callout b") == AS_SHOWN


# Verdicts


@pytest.mark.parametrize(
    ("shown", "line"),
    [
        (result([case("a")]), "pass"),
        (result([case("a"), failing_case("b")], "fail"), "fail"),
        (result([case("a")], "error", finished=False, pending=["b"]), "unfinished"),
        (result([failing_case("a")], "fail", finished=False, pending=["b"]), "fail, unfinished"),
    ],
)
def test_the_verdict_shows_without_javascript(tmp_path, shown, line):
    assert f"<noscript><h1>Verdict: {line}</h1></noscript>" in render(shown, tmp_path).read_text()


@in_browser
@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"verdict": "error", "finished": False}, "unfinished"),
        ({"verdict": "error", "reason": "shard 2 of 3 is missing"}, "error"),
        ({"verdict": "inconclusive"}, "inconclusive"),
        ({"verdict": "pass later"}, "error"),
        # These say pass, and contradict themselves.
        ({"finished": False}, "unfinished"),
        ({"pending": ["b"]}, "unfinished"),
        ({"cases": []}, "error"),
        ({"cases": [case("a", verdict="skipped")]}, "error"),
        ({"cases": [case("a"), case("b", verdict="unheard of")]}, "error"),
        ({"cases": [case("a"), failing_case("b")]}, "fail"),
        ({"command": "mutate", "mutants": samples.mutate(1)["mutants"]}, "fail"),
    ],
)
def test_only_a_finished_pass_looks_like_one(show, changes, verdict):
    page = show(result([case("a")]) | changes, unchecked=True)
    assert page.each("h1 .badge", "it.className") == [f"badge {verdict}"]
    assert page.evaluate("document.title").startswith(f"parity: {verdict}.")
    assert changes.get("reason", "") in page.text(".verdict")


@in_browser
def test_an_unfinished_run_lists_what_has_not_run_and_a_shard_says_that_it_is_one(show):
    page = show(result([case("a")], "error", finished=False, pending=["b", "c"]))
    assert page.text("h1") == "!unfinished 3 cases: 1 pass, 2 not run"
    page.click(".callout summary")
    assert page.texts(".callout li") == ["b", "c"]
    page = show(result([case("a")], shard={"index": 2, "count": 3}), unchecked=True)
    assert page.text("h1").endswith("in shard 2 of 3")


@in_browser
def test_a_result_that_cannot_be_drawn_leaves_no_verdict_behind(tab, tmp_path):
    file = render(result([case("a")]), tmp_path)
    tab.open(swap_result(file, result([case("a", timeline=[7])])))
    assert tab.text("main").startswith("The report could not be drawn.")
    assert "pass" not in tab.text("main") + tab.evaluate("document.title")


# The matrix and a case


@in_browser
def test_failures_come_first_and_a_click_or_an_address_chooses_a_case(show):
    others = [
        case(name, verdict=name, reason="why") for name in ("skipped", "inconclusive", "error")
    ]
    shown = result([case("pass"), *others, failing_case("fail")], "fail")
    page = show(shown)
    assert page.texts(".matrix a") == ["fail", "error", "inconclusive", "pass", "skipped"]
    assert page.text(".case h2") == "fail"
    page.click("tr[data-case='0'] td:last-child")
    assert page.text(".case h2") == page.text(".chosen a") == "pass"
    assert show(shown, fragment="#case-4").text(".case h2") == "error"


@in_browser
def test_the_overlay_lists_the_furthest_case_first(show):
    page = show(result([case("near"), failing_case("far")], "fail"))
    page.hover(".chart", 0.99)
    assert re.fullmatch(
        r"Loss, step 10 reference 2.89736660 difference far \S+ 5.4e-4 near \S+ 5.4e-8",
        page.text("#tooltip"),
    )


@in_browser
def test_the_overlay_has_a_band_only_if_it_is_every_cases(show):
    wider = case("b", limits={"loss": [[step, 1e-3] for step in range(1, 11)]})
    overlay_bands = "main > section path.band"
    assert len(show(result([case("a"), case("b")])).each(overlay_bands, "1")) == 3
    assert show(result([case("a"), wider])).each(overlay_bands, "1") == []


@in_browser
def test_a_difference_lies_in_the_band_unless_it_is_over_the_limit(show):
    one = failing_case("a", curves=samples.curves(10, 1e-7))
    one["curves"]["loss"][6][1] *= 1.001
    page = show(result([one], "fail"))
    panel = f"{CHART} svg svg:nth-of-type(2)"
    (limit,) = set(heights(page, f"{panel} .limit"))
    line = heights(page, f"{panel} .line")
    assert [step for step, y in enumerate(line, 1) if y < limit] == [7]
    assert heights(page, f"{panel} .over") == [line[6]]


@in_browser
def test_consequences_are_folded_under_their_cause(show):
    page = show(result([failing_case("a", findings_omitted=7)], "fail"))
    assert page.texts(".message") == ["the gradient is 2.000 times the reference", "a second cause"]
    assert page.text(".causes .chips") == "only norm weights"
    assert "leaves out 7 later findings" in page.text(".case")
    assert page.texts(".consequences li") == []
    page.click(".causes summary")
    assert page.texts(".consequences li") == [
        "step 2 · grad_norm the norm is off",
        "step 3 · loss the loss is off",
    ]


@in_browser
def test_findings_that_follow_one_another_or_nothing_are_not_lost(show):
    findings = [finding("a", follows=1), finding("b", follows=0), finding("c", follows=400)]
    page = show(result([failing_case("a", findings=findings)], "fail"), unchecked=True)
    assert page.texts(".message") == ["a", "b", "c"]


@in_browser
def test_a_case_shows_its_map_timeline_agreement_notes_and_command(show):
    one = failing_case("a", notes=["clipping never happened"])
    one["shares"]["values"][4] = [None, 3, "inf"]
    one["agreement"][1] |= {"wrong_dtype": 4}
    one["agreement"][2] |= {"checked": 0}
    page = show(result([one], "fail"))
    page.hover(".shares .level4")
    assert page.text("#tooltip") == "lm_head, step 2 worst share of a limit 3.00"
    page.hover(".shares .level5")
    assert page.text("#tooltip") == "lm_head, step 10 worst share of a limit inf"
    page.hover(".shares .unchecked")
    assert page.text("#tooltip") == "lm_head, step 1 not compared"
    page.hover(".timeline .weight")
    assert page.text("#tooltip").startswith("0W1 on pipeline rank 0 weight gradient stage 0")
    assert page.texts(".pair tbody tr") == [
        "activation 96 fp32 ✓agree ✓agree",
        "call 0 fp32 – –",  # noqa: RUF001
        "gradient 96 fp32 ✕4 wrong ✓agree",
    ]
    assert page.text(".notes") == "clipping never happened"
    page.click(".command button")
    assert page.evaluate("String(getSelection())") == one["command"]


@in_browser
def test_values_that_are_not_finite_are_marked(show):
    one = failing_case("a")
    for index, value in ((3, "inf"), (5, "-inf"), (9, "nan")):
        one["curves"]["loss"][index][1] = value
    one["curves"]["val_loss"] = [[5, "nan"], [10, "nan"]]
    one["margins"][0] |= {"error": "nan", "share": "inf"}
    page = show(result([one], "fail"))
    marks = page.texts("text.broken")
    assert marks == ["✕ inf, -inf, nan", "✕ inf, nan", "✕ nan", "✕ nan"]
    assert len(heights(page, "path.broken")) == 3
    assert "a nan nan inf" in page.text(".matrix tbody tr")


@in_browser
@pytest.mark.parametrize(
    "values", [[2.5], [0, 0, 0], [1.7e308, -1.7e308], [1.79e308] * 2, [5e-324, 0], [1, 1 + 1e-15]]
)
def test_awkward_curves_are_drawn(show, values):
    curves = {"loss": list(enumerate(values, 1))}
    limits = {"loss": [[step, 0] for step, _ in curves["loss"]]}
    page = show(result([case("a", curves=curves, reference_curves=curves, limits=limits)]))
    line = heights(page, ".line.own0")
    assert len(line) == len(values)
    assert all(28 <= y <= 160 for y in line)
    page.hover(CHART)
    assert "relative difference 0 allowed 0" in page.text("#tooltip")


# Other commands


@in_browser
def test_a_plan_folds_equal_ranks(show):
    page = show(samples.plan(16384))
    assert "shapes (no value was computed)" in page.text(".verdict")
    assert page.text(".matrix tbody tr").endswith("16,384 48.4% 60 GB shapes")
    rows = page.texts(".charts + .table tbody tr")
    assert len(rows) == 16
    assert rows[1].endswith("2047 1,024 48.4% 58 GB 52.5 GB 12 GB 500 MB 40 GB")
    page.hover(CHART, 0.999)
    assert page.text("#tooltip").startswith("Rank 16383 bubble 48.4% peak memory 30 GB")


@in_browser
def test_missed_mutants_come_first(show):
    page = show(samples.mutate(100))
    assert page.text("h1") == "✕fail 100 mutants: 1 missed, 60 caught, 19 round-off, 20 no effect"
    assert page.texts("td code")[0] == "site=model.layers.99.mlp/all_reduce,effect=stale"
    assert "stale 1 15 4 5" in page.texts("tbody tr")


@in_browser
def test_bisect_shows_what_it_found(show):
    page = show(samples.shrunk())
    assert page.text("h1") == "✕fail The failure needs tp = 2"
    assert {"pp 2 1", "tp 2 2 needed", "steps 10 2"} <= set(page.texts("tbody tr"))
    assert page.text(".case h2") == "tp2"

    page = show(samples.bisected())
    assert page.text("h1").endswith("The first bad commit is dddddddddddd")
    assert "Rename the mesh it does not build" in page.text("tbody")

    page = show(samples.bisected() | {"commit": None, "candidates": ["b" * 40, "d" * 40]})
    assert page.text("h1").endswith("The first bad commit is one of 2")
    assert page.texts(".callout li") == ["b" * 40, "d" * 40]


# Size


@in_browser
def test_a_thousand_cases_are_built_as_they_are_asked_for(show):
    one = case("")
    cases = [one | {"name": f"case{index}"} for index in range(999)]
    page = show(result([*cases, failing_case("last")], "fail"))
    assert page.texts(".matrix a")[0] == "last"
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    page.click(".more")
    assert len(page.texts(".matrix a")) == 216
    page.click("input")
    page.call("Input.insertText", text="PASS case998")
    assert page.texts(".matrix a") == ["case998"]


@in_browser
def test_one_spike_and_one_nan_survive_among_100000_steps(show):
    flat = [[step, 2.0] for step in range(1, 100_001)]
    spiky = [*flat[:41_233], [41_234, 3.0], *flat[41_234:77_776], [77_777, "nan"], *flat[77_777:]]
    one = failing_case("a", curves={"loss": spiky}, reference_curves={"loss": flat})
    page = show(result([one], "fail"))
    line = heights(page, ".line.own0")
    assert len(line) < 3000
    assert line.count(min(line)) == 1
    page.hover("path.broken")
    assert page.text("#tooltip").startswith("Loss, step 77,777 a nan")

    page.drag(CHART, 0.3, 0.6)
    assert page.texts("text.broken") == []
    assert len(set(heights(page, ".line.own0"))) == 2
    page.click(".reset")
    assert page.texts("text.broken") == ["✕ nan", "✕ nan"]


# Keyboards, phones and themes


@in_browser
def test_the_keyboard_reaches_a_case_and_its_values(show):
    page = show(result([case("a"), case("b")]))
    page.press("Tab", "Tab", "Enter")
    assert page.text(".case h2") == "b"
    page.press("Tab", "Tab", "Tab", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft")
    assert page.text("#tooltip").startswith("Loss, step 2 b")
    page.press("+")
    assert page.text(".reset") == "Show all"
    page.press("Escape")
    assert page.text("#tooltip, .reset") == ""
    page.press("Tab", "Tab", "Tab", "ArrowDown", "ArrowDown", "ArrowRight")
    assert page.text("#tooltip").startswith("model.layers.0, step 2")
    page.press("Tab", "ArrowRight", "ArrowDown", "ArrowRight")
    assert page.text("#tooltip").startswith("1B0 on pipeline rank 1")


@in_browser
@pytest.mark.parametrize(
    "make", [hostile_result, lambda: samples.plan(64), lambda: samples.mutate(20), samples.shrunk]
)
def test_a_phone_needs_no_sideways_scrolling_and_shows_values_on_a_tap(show, make):
    page = show(make(), size=PHONE)
    page.tap(CHART)
    assert page.text("#tooltip")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]
    assert re.search("tensors|shapes", page.text(".matrix"))
    narrow = page.each(f"{CHART} svg svg", "it.width.baseVal.value")
    page.resize((DESKTOP[0] * 2 // 5, DESKTOP[1]))
    page.settle()
    assert page.each(f"{CHART} svg svg", "it.width.baseVal.value") > narrow


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@in_browser
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_text_has_the_contrast_of_wcag_aa_in_each_theme(show, theme):
    cases = [case("a", evidence="curves"), failing_case("b")]
    page = show(result(cases, "fail"), theme=theme)
    paper = luminance(page.each("body", "getComputedStyle(it).backgroundColor")[0])
    assert (paper < 0.5) == (theme == "dark")
    inks = set(page.each("td, td .badge, a, .hint, .weak", "getComputedStyle(it).color"))
    assert len(inks) == 6
    for ink in inks:
        darker, lighter = sorted((paper, luminance(ink)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, ink


@in_browser
def test_the_screenshot_script_writes_a_picture_of_the_asked_width(tmp_path):
    script, png = ROOT / "tests/reports/screenshot.py", tmp_path / "top.png"
    file = render(result([case("a")]), tmp_path)
    command = [sys.executable, "-B", script, file, png, "--width", "900", "--above", ".case"]
    subprocess.run(command, check=True, timeout=600)
    header = png.read_bytes()[:24]
    assert header.startswith(b"\x89PNG")
    assert int.from_bytes(header[16:20]) == 900
    assert 100 < int.from_bytes(header[20:24]) < 400
