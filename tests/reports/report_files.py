"""Results of every kind, grown from a real one, and the report files that parity makes of them."""

import copy
import functools
import json
import subprocess
import tempfile
from pathlib import Path

from conftest import BUILD, SMALL

AWKWARD = [
    "<script>alert(1)</script> <img src=x> <!-- &amp; &#60;",
    'a|b \\| c\\\\| ]]> "quoted" it\'s',
    "`one` ``two`` ``` ` " + "`" * 90,
    "first\n\n# second\r\n- third\n```\n    fourth",
    "@octocat #12 GH-12 :smile: https://example.com www.example.com www. a@example.com",
    "[link](x) ![image](x) *bold* _it_ ~~gone~~ $x$ [^1] \\",
    "\x1b[31mred\x1b]0;title\x07 \x9b \x00 \u202eesrever \uffff",
    "1. first",
    "--- =",
]


def shown(text):
    """The text as a report spells it."""

    def spell(c):
        if c.isprintable():
            return c
        return f"\\x{ord(c):02x}" if c < "\x80" else f"\\u{ord(c):04x}"

    return "".join(map(spell, text))


def files_of(result):
    """Each report file's bytes by its name."""
    with tempfile.TemporaryDirectory() as folder:
        given, out = Path(folder, "given"), Path(folder, "out")
        given.mkdir()
        (given / "result.json").write_text(json.dumps(result))
        command = [BUILD / "parity", "report", given, "--out", out]
        done = subprocess.run(command, capture_output=True, timeout=600, check=False)
        assert done.returncode in (0, 1, 2, 3), done.stderr
        assert (out / "summary.md").exists(), done.stderr
        return {file.name: file.read_bytes() for file in out.iterdir() if file.is_file()}


@functools.cache
def output_of(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "small.toml").write_text(SMALL)
        Path(folder, "a.csv").write_text("step,loss\n1,2.500000\n2,2.250000\n3,2.000000\n")
        Path(folder, "b.csv").write_text("step,loss\n1,2.500000\n2,2.250000\n3,nan\n")
        command = [BUILD / "parity", *arguments, "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=600, check=False)
        return done.stdout


def passing():
    return json.loads(output_of("run", "small.toml"))


def failing():
    fault = "site=model.layers.1.mlp/all_reduce,effect=skip,step=2"
    return json.loads(output_of("run", "small.toml", "--inject", fault))


def compared():
    return json.loads(output_of("compare", "a.csv", "b.csv"))


def refused():
    return json.loads(output_of("run", "small.toml", "--set", "training.stepz=1"))


def curves(loss):
    return {"loss": loss, "grad_norm": [], "val_loss": []}


def case(name, verdict="pass", **fields):
    real = (failing() if verdict == "fail" else passing())["cases"][0]
    reason = None if verdict in ("pass", "fail") else f"the reason of {name}"
    return real | {"name": name, "verdict": verdict, "reason": reason} | fields


def finding(message, **fields):
    return failing()["cases"][0]["findings"][0] | {"message": message, "follows": None} | fields


def result_of(verdict, cases, **fields):
    made_up = {"verdict": verdict, "cases": cases, "cases_in_all_shards": 0}
    return passing() | made_up | copy.deepcopy(fields)


def mixed():
    verdicts = ["skipped", "pass", "inconclusive", "error", "fail"]
    return result_of("fail", [case(f"a-{verdict}", verdict) for verdict in verdicts])


def unfinished():
    return result_of("error", [case("done")], finished=False, pending=["later", "last"])


def planned():
    ranks = [
        {"rank": rank, "bubble": bubble, "peak_bytes": peak, "sent_bytes": {"tp": 8}}
        for rank, (bubble, peak) in enumerate([(0.25, 1e9), (0.125, 2.5e9)])
    ]
    empty = {"curves": curves([]), "reference_curves": curves([]), "margins": []}
    return result_of("pass", [case("big", evidence="shapes", ranks=ranks, **empty)], command="plan")


def mutant(fault, outcome):
    caught = outcome == "caught"
    return {
        "fault": fault,
        "outcome": outcome,
        "change": {"no_effect": "none", "round_off": "round_off"}.get(outcome, "beyond"),
        "case": "clean",
        "verdict": "fail" if caught else "pass",
        "finding": finding("it differs") if caught else None,
    }


def mutated():
    outcomes = ["caught", "caught", "missed", "round_off", "no_effect"]
    mutants = [mutant(f"site=s{i},effect=skip", outcome) for i, outcome in enumerate(outcomes)]
    return result_of("fail", [case("clean")], command="mutate", mutants=mutants)


def shrunk():
    minimal = {"layout": {"tp": 2}, "scenario": "out/minimal.toml", "steps": 1, "layers": 1}
    minimal |= {"needs": ["tp = 2"], "runs": 9}
    cases = [case("large", "fail"), case("least", "fail")]
    return result_of("fail", cases, command="bisect", minimal=minimal)


def bisected(**fields):
    commits = [
        {"commit": "a" * 40, "subject": "Tidy up", "outcome": "good", "reason": None},
        {"commit": "b" * 40, "subject": "Half done", "outcome": "skipped", "reason": "no build"},
        {"commit": "c" * 40, "subject": "Fuse it", "outcome": "bad", "reason": None},
    ]
    found = {"commit": "c" * 40, "commits": commits, "candidates": []} | fields
    return result_of("fail", [case("broken", "fail")], command="bisect", **found)


def filled_with(text, count=1):
    """A result with this text wherever a user's text can stand, `count` times in each list."""
    cases = [
        case(text, "fail", findings=[finding(text)] * 4, output=text, command=text),
        case(text, "error", reason=text, output=(text + "\n") * 20, command=text),
        case(text, "skipped", reason=text, notes=[text] + [f"{i}{text}" for i in range(1, count)]),
    ]
    commit = {"commit": "a" * 40, "subject": text, "outcome": "skipped", "reason": text}
    return result_of(
        "fail",
        cases[:2] * count + cases[2:],
        baseline=text,
        finished=False,
        pending=[text] * count,
        scenarios=[{"path": text, "seed": 1, "hash": "0"}] * count,
        mutants=[mutant(f"site={text},effect=skip", "missed") | {"case": text}] * count,
        minimal=shrunk()["minimal"] | {"scenario": text, "needs": [text] * count},
        commit=None,
        commits=[commit] * count,
        candidates=[text] * (count + 1),
    )
