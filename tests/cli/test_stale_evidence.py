"""Nothing that an earlier or another run left stands in for this one."""

import json
import signal
import subprocess
import sys

import pytest
from conftest import REPORTS, outcome
from processes import PARITY, require, wait_until
from test_trainer import WORKLOAD, engine

# Prints the right losses, times helper.FACTOR and $FACTOR.
PRINTER = """
import json, os, helper
open("starts", "a").write(".")
for step, loss in json.load(open("losses.txt")):
    print(f"step {step} loss {loss * helper.FACTOR * float(os.environ.get('FACTOR', 1)):.6f}")
"""


def write_scenario(folder, command, keys=""):
    table = f"[trainer]\ncommand = {json.dumps([str(word) for word in command])}\n{keys}\n"
    (folder / "own.toml").write_text(WORKLOAD + table)


@pytest.fixture
def printer(parity, tmp_path):
    losses = parity("run", "small.toml", "--json").json["cases"][0]["curves"]["loss"]
    (tmp_path / "losses.txt").write_text(json.dumps(losses))
    (tmp_path / "train.py").write_text(PRINTER)
    (tmp_path / "helper.py").write_text("FACTOR = 1")
    write_scenario(tmp_path, [sys.executable, "-B", "train.py"], 'log = "stdout"')


def test_a_second_command_keeps_out_of_a_folder_in_use(parity, tmp_path):
    write_scenario(tmp_path, ["sh", "-c", "touch started; sleep 600"])
    with subprocess.Popen([PARITY, "run", "own.toml"], cwd=tmp_path) as first:
        wait_until((tmp_path / "started").exists, "the trainer starts")
        second = parity("run", "small.toml")
        first.terminate()
    assert (second.status, "another parity command" in second.stderr) == (2, True)
    assert json.loads((tmp_path / "parity-out/result.json").read_text())["verdict"] == "error"
    assert parity("run", "small.toml").status == 0


def test_cases_that_share_a_log_take_turns(parity, tmp_path, printer):
    line = f"FACTOR=$((3 - {{tp}})) {sys.executable} -B train.py"
    script = f"mkdir busy || exit 9; {line} > new; sleep 0.3; mv new shared.log; rmdir busy"
    write_scenario(tmp_path, ["sh", "-c", script], 'log = "shared.log"')
    run = parity("run", "own.toml", "--json", "--jobs=2", "--layout", "tp=[1,2]")
    assert [case["verdict"] for case in run.json["cases"]] == ["fail", "pass"]


@pytest.mark.parametrize("change", ["script", "module", "environment"])
def test_resume_keeps_a_pass_only_while_the_trainer_is_the_same(parity, tmp_path, printer, change):
    assert parity("run", "own.toml").status == 0
    assert parity("run", "own.toml", "--resume").status == 0
    assert (tmp_path / "starts").read_text() == "."
    if change == "script":
        (tmp_path / "train.py").write_text(PRINTER.replace("loss *", "1.1 * loss *"))
    if change == "module":
        (tmp_path / "helper.py").write_text("FACTOR = 2")
    environment = {"FACTOR": "2"} if change == "environment" else {}
    assert parity("run", "own.toml", "--resume", env=environment).status == 1


@pytest.mark.parametrize("line", ["cd ../src && sh 'train.sh'; true", "sh launch.sh"])
def test_resume_follows_a_shell_to_code_in_another_folder(parity, tmp_path, printer, line):
    for folder in ("job", "src"):
        (tmp_path / folder).mkdir()
    (tmp_path / "job/launch.sh").write_text("exec sh ../src/train.sh")
    write_scenario(tmp_path / "job", ["sh", "-c", line], 'log = "stdout"')
    for factor, status, options in ((1, 0, []), (2, 1, ["--resume"])):
        script = f"cd ..; FACTOR={factor} {sys.executable} -B train.py"
        (tmp_path / "src/train.sh").write_text(script)
        assert parity("run", "job/own.toml", *options).status == status


@pytest.mark.parametrize(
    "words",
    [
        "run small.toml --jobs many",
        "run small.toml --no-such-option",
        "rnu small.toml",
        "compare",
        "run absent.toml --resume",
    ],
)
@pytest.mark.parametrize("out", [[], ["--out", "mine"]])
def test_a_usage_error_withdraws_the_last_verdict_and_loses_nothing(parity, tmp_path, words, out):
    assert parity("run", "small.toml", *out).status == 0
    folder = tmp_path / (out[1] if out else "parity-out")
    result = (folder / "result.json").read_text()
    assert parity(*words.split(), *out).status == 2
    assert not REPORTS & {path.name for path in folder.iterdir()}
    assert (folder / "previous/result.json").read_text() == result


def test_so_does_an_out_without_its_folder(parity, tmp_path):
    parity("run", "small.toml")
    assert parity("run", "small.toml", "--out").status == 2
    assert not (tmp_path / "parity-out/result.json").exists()


@pytest.mark.parametrize(
    "words", ["show", "--verison", "run small.toml --list --x", "report parity-out --x"]
)
def test_but_not_that_of_a_command_which_would_have_left_it(parity, tmp_path, words):
    parity("run", "small.toml")
    assert parity(*words.split()).status == 2
    assert (tmp_path / "parity-out/result.json").exists()


@pytest.mark.parametrize("effect", ["skip", "repeat"])
def test_a_fault_that_the_second_run_does_not_repeat_is_a_finding(parity, tmp_path, effect):
    fault = f"site=model.norm.weight/adamw,effect={effect},step=2"
    script = f'test -e once && exec "$@"; touch once; exec "$@" --inject {fault}'
    command = ["sh", "-c", script, "sh", *engine("--layout", "tp=1")]
    write_scenario(tmp_path, command)
    (case,) = parity("run", "own.toml", "--json", "--set", "check.steps=[1]").json["cases"]
    assert case["verdict"] == "fail"
    assert case["findings"][-1]["check"] == "determinism"


def test_a_trainers_status_is_read_also_where_sigchld_is_ignored(tmp_path, printer):
    script = f"{sys.executable} -B train.py; exit 3"
    write_scenario(tmp_path, ["sh", "-c", script], 'log = "stdout"\ntimeout = 20')
    run = subprocess.run(
        [PARITY, "run", "own.toml", "--json"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        capture_output=True,
        check=False,
    )
    assert "exited with status 3" in json.loads(run.stdout)["cases"][0]["reason"]


@pytest.mark.parametrize(
    ("claimed", "real"),
    [("tp", "fsdp"), ("fsdp", "tp"), ("fsdp", "dp"), ("dp", "fsdp"), ("pp", "dp"), ("cp", "dp")],
)
def test_a_run_does_not_pass_as_another_layout(parity, tmp_path, claimed, real):
    require(PARITY, "gloo")
    command = engine("--layout", f"{real}={{world}},transport=gloo", "--set", "data.seq_len=8")
    write_scenario(tmp_path, command)
    options = ["--json", "--set", "data.seq_len=8", "--set", "defaults.microbatches=2", "--layout"]
    run = parity("run", "own.toml", *options, f"{claimed}=2")
    words = f"the layout has {claimed} = 2, but the trace is of a run with {real} = 2"
    assert (run.status, words in run.json["cases"][0]["reason"]) == (2, True)
    trace = tmp_path / run.json["cases"][0]["traces"]
    assert words in parity("check", "small.toml", trace, *options, f"{claimed}=2").stderr
    assert outcome(parity("check", "small.toml", trace, *options, f"{real}=2")) == "pass"


def test_check_reads_the_layout_from_the_trace_and_so_sees_a_sum_in_bf16(parity, tmp_path):
    require(PARITY, "gloo")
    fault = "site=lm_head.weight/reduce_scatter,effect=cast"
    write_scenario(tmp_path, engine("--layout=fsdp=2,dtype=bf16,transport=gloo", "--inject", fault))
    (case,) = parity("run", "own.toml", "--json", "--layout=fsdp=2,dtype=bf16").json["cases"]
    run = parity("check", "small.toml", case["traces"], "--json", "--dtype", "bf16")
    assert outcome(run) == "dtype 1 lm_head.weight"
    assert (run.json["cases"][0]["layout"]["fsdp"], run.json["cases"][0]["layout"]["tp"]) == (2, 1)


def test_two_cases_with_one_command_do_not_both_pass(parity, tmp_path, printer):
    run = parity("run", "own.toml", "--json", "--layout", "recompute=[false,true]")
    plain, recomputed = run.json["cases"]
    assert (plain["verdict"], recomputed["verdict"]) == ("pass", "inconclusive")
    assert "add {recompute}" in recomputed["reason"]
