"""curves.svg. Its y axis points down."""

import re
from xml.etree import ElementTree

import pytest
import report_files as results
from report_files import AWKWARD, case, curves, files_of, result_of, shown


def picture_of(*cases):
    return ElementTree.fromstring(files_of(result_of("fail", list(cases)))["curves.svg"])


def drawn(name, losses, verdict="pass", reference=2.0, limit=1e-4):
    steps = range(1, len(losses) + 1)
    return case(
        name,
        verdict,
        curves=curves(list(zip(steps, losses, strict=True))),
        reference_curves=curves([(step, reference) for step in steps]),
        limits=curves([(step, limit) for step in steps]),
    )


def marks(picture, style):
    return [element for element in picture if element.get("class", "").split()[:1] == [style]]


def points(path):
    return [(float(x), float(y)) for x, y in re.findall(r"[ML]([\d.]+) ([\d.]+)", path.get("d"))]


def labels(picture):
    return {text.text: float(text.get("y")) for text in picture.findall("{*}text")}


def test_differences_lie_on_a_log_scale_with_their_limit():
    picture = picture_of(drawn("x", [2.0, 2.000002, 2.00002, 2.002], "fail"))
    zero, millionth, next_power, beyond = points(marks(picture, "difference")[0])
    decade = millionth[1] - next_power[1]
    assert decade > 0
    assert next_power[1] - beyond[1] == pytest.approx(2 * decade, abs=0.3)
    assert zero[1] > millionth[1]
    assert labels(picture)["1e-5"] == pytest.approx(next_power[1] + 4, abs=1)
    for _, y in points(marks(picture, "limit")[0]):
        assert y == pytest.approx(next_power[1] - decade, abs=0.3)
    assert len(marks(picture, "band")) == 1
    (ring,) = marks(picture, "excess")
    assert (float(ring.get("cx")), float(ring.get("cy"))) == beyond


def test_a_loss_lies_over_its_reference_and_a_shared_one_is_drawn_once():
    picture = picture_of(drawn("same", [2.0, 2.0]), drawn("higher", [2.0, 2.5], "fail"))
    (reference,) = map(points, marks(picture, "reference"))
    same, higher = map(points, marks(picture, "loss"))
    assert same == reference
    assert higher[1][1] < reference[1][1]


def test_a_loss_that_is_not_finite_is_marked():
    picture = picture_of(drawn("x", [2.0, "nan", 2.0, "inf"], "fail"))
    assert len(marks(picture, "lost")) == 1
    assert marks(picture, "loss")[0].get("d").count("M") == 2


@pytest.mark.parametrize(
    ("losses", "reference", "limit"),
    [([2.0], 2.0, 0), ([0, 0], 0, "inf"), ([1e308, -1e308], 1e308, 1e-320), (["nan"], "nan", 1)],
)
def test_extreme_values_stay_in_the_picture(losses, reference, limit):
    picture = picture_of(drawn("x", losses, reference=reference, limit=limit))
    for element in picture.iter():
        assert not re.search(r"nan|inf|\d{4}", " ".join(element.get(key, "") for key in "dxy"))


@pytest.mark.unsanitized
def test_one_bad_step_in_100_000_shows_in_a_small_file():
    losses = [2 + 1e-7 * (step % 7) for step in range(100_000)]
    losses[54_321] = 2.1
    picture = picture_of(drawn("x", losses, "fail"))
    assert len(ElementTree.tostring(picture)) < 30_000
    highest = min(y for _, y in points(marks(picture, "difference")[0]))
    assert highest < points(marks(picture, "limit")[0])[0][1]


def test_of_many_cases_the_gravest_are_drawn():
    cases = [drawn(f"good{i}", [2.0, 2.0]) for i in range(30)] + [drawn("bad", [2.0, 3.0], "fail")]
    picture = picture_of(*cases)
    assert len(marks(picture, "loss")) == 8
    assert "fail: bad" in labels(picture)
    assert any(label.startswith("and 23 more cases") for label in labels(picture))


def test_without_curves_there_is_no_picture_and_no_link():
    files = files_of(results.planned())
    assert "curves.svg" not in files
    assert b"curves.svg" not in files["summary.md"]


@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_a_name_stays_text(text):
    picture = picture_of(drawn(text, [2.0]))
    tags = {element.tag.partition("}")[2] for element in picture.iter()}
    assert tags == {"svg", "title", "style", "rect", "path", "text"}
    assert f"pass: {shown(text)}".startswith(list(labels(picture))[-1].removesuffix("…"))
    assert len(list(labels(picture))[-1]) >= min(len(text), 80)
