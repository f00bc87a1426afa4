"""Splitting a run, surviving its end, and putting it together again."""

import json
import resource
import shlex
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from conftest import ROOT, SMALL
from processes import PARITY, wait_until

WORKLOAD = SMALL.split("[[layout]]")[0]
MATRIX = WORKLOAD + "[[layout]]\nfsdp = [1, 2]\ntp = [1, 2, 3]\ndtype = ['fp32', 'bf16']\n"
FAULT = ["--inject", "site=*.mlp/all_reduce,effect=offset"]
REPORTS = ["curves.svg", "junit.xml", "report.html", "result.json", "summary.md"]


@pytest.fixture(autouse=True)
def matrix(tmp_path):
    (tmp_path / "matrix.toml").write_text(MATRIX)


def names(run):
    return [case["name"] for case in run.json["cases"]]


def without_whereabouts(cases):
    return [case | {"seconds": None, "traces": None} for case in cases]


def test_three_merged_shards_are_the_whole_run(parity):
    whole = parity("run", "matrix.toml", "--json", *FAULT)
    shards = [
        parity("run", "matrix.toml", "--json", *FAULT, "--shard", f"{i}/3", "--out", f"s{i}")
        for i in (1, 2, 3)
    ]
    assert [sum(case["verdict"] != "skipped" for case in run.json["cases"]) for run in shards] == [
        3,
        3,
        2,
    ]

    merged = parity("report", "s3", "s1", "s2/result.json", "--json", "--out", "merged")
    assert (merged.status, merged.json["shard"]) == (whole.status, None)
    assert {case["verdict"] for case in whole.json["cases"]} == {"fail", "error", "skipped"}
    assert without_whereabouts(merged.json["cases"]) == without_whereabouts(whole.json["cases"])


def test_shards_that_are_not_those_of_one_run_are_refused(parity, tmp_path):
    def shard(out, part, *options):
        assert (
            parity(
                "run", "matrix.toml", "--filter", "tp2", "--shard", part, "--out", out, *options
            ).status
            == 0
        )

    shard("a", "1/2")
    shard("b", "2/2")
    shard("other_seed", "2/2", "--set", "seed=1")
    shard("of_three", "2/3")
    for folders, words in [
        (["a"], "shard 2/2 of this run is missing"),
        (["a", "a"], "and so is a"),
        (["a", "other_seed"], "another scenario"),
        (["a", "of_three"], "split in 3"),
        (["a", "nowhere"], "no result.json"),
    ]:
        assert parity("report", "a", "b").status == 0
        run = parity("report", *folders)
        assert (run.status, words in run.stderr) == (2, True), run.stderr
        assert [path.name for path in (tmp_path / "parity-out").iterdir()] == ["previous"]
    assert "would be lost" in parity("report", "a", "b", "--out", "a").stderr


@pytest.mark.parametrize("copies", [0, 2])
def test_a_shard_that_has_lost_or_doubled_a_case_is_refused(parity, tmp_path, copies):
    for i in (1, 2):
        parity("run", "matrix.toml", "--filter", "tp2", "--shard", f"{i}/2", "--out", f"s{i}")
    file = tmp_path / "s1/result.json"
    result = json.loads(file.read_text())
    result["cases"][-1:] *= copies
    file.write_text(json.dumps(result))
    run = parity("report", "s1", "s2")
    assert (run.status, "the run had 4 cases" in run.stderr) == (2, True)


@pytest.mark.parametrize("command", ["run", "report"])
def test_a_typo_loses_no_result(parity, tmp_path, command):
    cases = parity("run", "small.toml", "--json").json["cases"]
    assert [parity(command, "mistyped").status for _ in range(2)] == [2, 2]
    assert parity("report", "parity-out/previous", "--json").json["cases"] == cases
    assert sorted(path.name for path in (tmp_path / "parity-out").iterdir()) == REPORTS


@pytest.mark.parametrize("shard", ["0/3", "4/3", "3", "1/3/5", "a/b", "1/0"])
def test_a_shard_that_is_none_is_refused(parity, shard):
    assert "--shard 1/3" in parity("run", "matrix.toml", "--shard", shard).stderr


def test_cases_are_listed_and_picked_by_name(parity, tmp_path):
    def listed(*filters):
        run = parity("run", "matrix.toml", "--list", *(f"--filter={name}" for name in filters))
        return [line.split()[0] for line in run.stdout.splitlines()]

    assert len(listed()) == 12
    assert "tp3-fp32  # skipped: " in parity("run", "matrix.toml", "--list").stdout
    assert listed("fp32") == ["fp32"]
    assert listed("fsdp2-tp2") == ["fsdp2-tp2-fp32", "fsdp2-tp2-bf16"]
    assert listed("tp2*", "bf16") == ["tp2-fp32", "bf16", "tp2-bf16"]
    assert "did you mean tp2-fp32?" in parity("run", "matrix.toml", "--filter", "tp2-fp23").stderr
    assert not (tmp_path / "parity-out").exists()


def test_a_cases_command_runs_it_again(parity, tmp_path):
    (tmp_path / "it's $(a) b.toml").write_text(MATRIX)
    case = parity("run", "it's $(a) b.toml", "--json", "--filter", "*tp2-bf16", *FAULT).json[
        "cases"
    ][1]
    line = case["command"].replace("parity", shlex.quote(str(PARITY)), 1) + " --json"
    again = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, check=False)
    assert [one["findings"] for one in json.loads(again.stdout)["cases"]] == [case["findings"]]


def test_fail_fast_leaves_the_rest_pending_and_resume_runs_it(parity):
    options = ["matrix.toml", "--json", "--jobs", "1", "--filter", "tp2", *FAULT]
    stopped = parity("run", *options, "--fail-fast")
    assert (stopped.status, len(names(stopped)), len(stopped.json["pending"])) == (1, 1, 3)
    assert parity("run", "mistyped.toml").status == 2
    resumed = parity("run", *options, "--resume")
    assert (resumed.json["finished"], len(names(resumed))) == (True, 4)
    assert resumed.json["cases"][0] == stopped.json["cases"][0]


@pytest.fixture
def gated(parity, tmp_path):
    """Three cases of a trainer, whose last waits until the file `open` exists."""
    losses = parity("run", "small.toml", "--json", "--out", "first").json["cases"][0]["curves"][
        "loss"
    ]
    (tmp_path / "train.py").write_text(f"""
import os, sys, time
print(sys.argv[1], file=open("ran", "a"), flush=True)
while sys.argv[1] == "4" and not os.path.exists("open"): time.sleep(0.01)
print("step,loss")
for step, loss in {losses}: print(step, loss, sep=",")
""")
    command = json.dumps([sys.executable, "train.py", "{microbatches}"])
    layouts = "[[layout]]\nmicrobatches = [1, 2, 4]\n"
    (tmp_path / "gated.toml").write_text(
        f"{WORKLOAD}{layouts}[trainer]\ncommand = {command}\nlog = 'stdout'\n"
    )
    return lambda: (tmp_path / "ran").read_text().split() if (tmp_path / "ran").exists() else []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_finished_cases_survive_a_kill_and_never_read_as_a_pass(parity, tmp_path, gated, number):
    assert parity("run", "small.toml").status == 0
    with subprocess.Popen(
        [PARITY, "run", "gated.toml"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: "4" in gated(), "the last case did not start")
        process.send_signal(number)
    out = tmp_path / "parity-out"
    assert json.loads((out / "result.json").read_text())["verdict"] == "error"
    assert not (out / "junit.xml").exists()

    assert parity("run", "mistyped.toml").status == 2
    assert "does not go with" in parity("run", "gated.toml", "--resume", "--set", "seed=1").stderr
    so_far = parity("report", "parity-out", "--json", "--out", "so_far")
    assert (so_far.status, len(names(so_far)), so_far.json["pending"]) == (
        2,
        2,
        ["microbatches4-fp32"],
    )
    assert ElementTree.parse(tmp_path / "so_far/junit.xml").find(".//error") is not None

    (tmp_path / "open").touch()
    resumed = parity("run", "gated.toml", "--resume", "--json")
    assert (resumed.status, len(names(resumed)), gated()) == (0, 3, ["1", "2", "4", "4"])
    assert sorted(path.name for path in out.iterdir()) == sorted(["cases", "seed", *REPORTS])


@pytest.mark.unsanitized
def test_a_full_disk_is_an_error_that_loses_no_finished_case(parity, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_500_000, 2_500_000))

    options = ["run", "small.toml", "--json", "--jobs", "1", "--layout=tp=1", "--layout=dtype=fp64"]
    full = subprocess.run(
        [PARITY, *options],
        cwd=tmp_path,
        preexec_fn=limit_file_size,
        capture_output=True,
        check=False,
    )
    cases = json.loads(full.stdout)["cases"]
    assert (full.returncode, [case["verdict"] for case in cases]) == (2, ["pass", "error"])
    resumed = parity(*options, "--resume")
    assert (resumed.status, resumed.json["cases"][0]) == (0, cases[0])


@pytest.mark.parametrize("name", [*REPORTS, "minimal.toml"])
def test_a_file_that_is_not_ours_is_never_replaced(parity, tmp_path, name):
    (tmp_path / name).write_text("mine")
    run = parity("bisect" if name == "minimal.toml" else "run", "small.toml", "--out", ".")
    assert (run.status, "parity did not write it" in run.stderr) == (2, True)
    assert (tmp_path / name).read_text() == "mine"


def test_other_files_in_out_stay(parity, tmp_path):
    mine = [
        tmp_path / "parity-out" / name
        for name in ("a", "cases/tp2-fp32/a", ".finished/1.json.txt", ".finished/7.json")
    ]
    for file in mine:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    assert parity("run", "small.toml").status == 0
    assert [file.read_text() for file in mine] == ["mine"] * 4


def test_a_stored_result_of_format_1_is_reported_whole(parity):
    stored = json.loads((ROOT / "tests/data/format1/result.json").read_text())
    again = parity("report", ROOT / "tests/data/format1", "--json").json
    for before, after in zip(stored["cases"], again["cases"], strict=True):
        assert after | before == after


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:-40], "not a sound result"),
        (lambda text: text.replace('"verdict": "fail"', '"verdict": "pass"'), "contradicts"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade parity"),
        (lambda text: "[" * 100_000, "nests over"),
    ],
)
def test_a_damaged_result_is_refused(parity, tmp_path, damage, words):
    parity("run", "small.toml", "--out", "saved", *FAULT)
    file = tmp_path / "saved/result.json"
    file.write_text(damage(file.read_text()))
    run = parity("report", "saved")
    assert (run.status, words in run.stderr) == (2, True)
