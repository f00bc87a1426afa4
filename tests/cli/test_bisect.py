"""parity bisect: shrinking a case, and finding a commit."""

import json
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conftest import SMALL
from processes import PARITY, wait_until

BORROWED = [sys.executable, str(Path(__file__).with_name("borrowed_trainer.py")), str(PARITY)]
SIXTEEN_RANKS = "fsdp=2,tp=2,cp=2,pp=2,microbatches=2,schedule=GPipe,recompute=true"
TP_FAULT = "site=*.mlp/all_reduce,effect=scale,step=2"
WORKLOAD = SMALL.split("[[layout]]")[0]


def non_default(layout):
    return {
        key: layout[key]
        for key in ("pp", "dp", "fsdp", "cp", "tp", "microbatches")
        if layout[key] > 1
    }


def test_a_failure_that_needs_only_tp_shrinks_to_two_ranks_and_its_first_step(parity, tmp_path):
    sets = ["--set", "data.seq_len=8", "--set", "model.tie_word_embeddings=true"]
    run = parity(
        "bisect", "small.toml", "--json", "--layout", SIXTEEN_RANKS, *sets, "--inject", TP_FAULT
    )
    minimal = run.json["minimal"]
    assert run.status == 0
    assert (non_default(minimal["layout"]), minimal["needs"]) == ({"tp": 2}, ["tp = 2"])
    assert (minimal["steps"], minimal["layers"]) == (2, 1)

    written = tomllib.loads((tmp_path / minimal["scenario"]).read_text())
    assert written["layout"] == [{"tp": 2, "dtype": "fp32"}]
    again = parity(*shlex.split(run.json["cases"][1]["command"])[1:], "--json", "--out", "again")
    assert again.json["cases"][0]["findings"] == run.json["cases"][1]["findings"]
    assert parity("run", minimal["scenario"], "--out", "again").status == 0


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("bug", "layout", "needs"),
    [
        ("K10", "fsdp=2,tp=2,tp_overlap=true", ["tp = 2", "sp"]),
        ("K20", "dp=2,microbatches=2", ["microbatches = 2", "validation"]),
        ("K27", "fsdp=2,tp=2,resume_at=2,resume_as={tp=1}", ["resume_at", "resume_as", "tp = 2"]),
    ],
)
def test_the_features_that_a_bug_needs_are_named(parity, bug, layout, needs):
    run = parity(
        "bisect",
        "small.toml",
        "--json",
        "--layout",
        layout,
        "--set",
        "data.seq_len=8",
        "--inject",
        bug,
    )
    assert run.json["minimal"]["needs"] == needs


def test_nothing_is_shrunk_where_nothing_fails(parity, tmp_path):
    run = parity("bisect", "small.toml")
    assert (run.status, "no case fails" in run.stdout) == (2, True)
    assert not (tmp_path / "parity-out/minimal.toml").exists()


@pytest.mark.unsanitized
def test_a_trainers_failure_shrinks_and_its_scenario_runs_from_anywhere(parity, tmp_path):
    options = ["--set", "seed_dir={seed_dir}", "--set", "training.steps={steps}"]
    options += ["--layout", "microbatches={microbatches},recompute={recompute}", "--inject", "K07"]
    (tmp_path / "inner.toml").write_text("")
    command = json.dumps([*BORROWED, "inner.toml", *options])
    (tmp_path / "own.toml").write_text(
        WORKLOAD.replace("validate_every = 2", "") + f"[trainer]\ncommand = {command}\n"
    )
    run = parity("bisect", "own.toml", "--json", "--layout", "microbatches=4,recompute=true")
    assert (run.json["minimal"]["needs"], run.json["minimal"]["steps"]) == (["microbatches = 2"], 1)
    assert parity("run", run.json["minimal"]["scenario"], "--out", "again").status == 1


class Repository:
    """32 commits, of which `bad` brings a bug and those in `broken` do not build."""

    def __init__(self, folder, files, bad=21, broken=(16,)):
        self.folder = folder
        self.git("init", "-q")
        self.commits = []
        for number in range(32):
            build = "echo no such header; exit 1" if number in broken else "sh steps.sh"
            for name, text in {"make.sh": build, "n": str(number), **files(number >= bad)}.items():
                (folder / name).write_text(text)
            self.git("add", "make.sh", "n", *files(False))
            self.git(
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@example.invalid",
                "commit",
                "-qm",
                f"change {number}",
            )
            self.commits.append(self.git("rev-parse", "HEAD").strip())
        (folder / "n").write_text("not yet committed")
        self.options = ["--good", self.commits[0], "--bad", "HEAD", "--build", "sh make.sh"]

    def git(self, *arguments):
        return subprocess.run(
            ["git", *arguments], cwd=self.folder, capture_output=True, text=True, check=True
        ).stdout

    def state(self):
        commands = ["status --porcelain -uno", "worktree list", "for-each-ref", "reflog", "diff"]
        leftovers = [*self.folder.glob(".git/BISECT*"), *self.folder.glob(".git/worktrees/*")]
        return [self.git(*command.split()) for command in commands], leftovers


def engine_files(has_bug):
    """The bad commit also breaks the program's own judging, which then passes everything."""
    fault = (
        f'--inject {shlex.quote(TP_FAULT)} >/dev/null; rm "$5/result.json"; exit 0'
        if has_bug
        else ""
    )
    return {
        "parity.sh": f'#!/bin/sh\n{PARITY} "$@" {fault}\n',
        "steps.sh": "mkdir -p build && install -m 755 parity.sh build/parity",
    }


@pytest.mark.unsanitized
def test_the_commit_that_breaks_the_engine_is_found_by_the_outer_program(parity, tmp_path):
    repository = Repository(tmp_path, engine_files, broken=(15, 16))
    before = repository.state()
    run = parity("bisect", "small.toml", "--json", *repository.options)
    assert (run.status, run.json["commit"]) == (0, repository.commits[21])
    assert run.json["cases"][0]["findings"][0]["tensor"] == "model.layers.0"
    assert any("no such header" in (commit["reason"] or "") for commit in run.json["commits"])
    assert repository.state() == before
    assert (tmp_path / run.json["cases"][0]["traces"] / "trace.h5").exists()


@pytest.mark.unsanitized
def test_the_commit_that_changes_one_bit_of_an_exact_case_is_found(parity, tmp_path):
    def files(has_bug):
        fault = "--inject site=model.norm.weight/adamw,effect=flip,bit=0,step=2" if has_bug else ""
        return engine_files(False) | {"parity.sh": f'#!/bin/sh\n{PARITY} "$@" {fault}\n'}

    repository = Repository(tmp_path, files)
    run = parity("bisect", "small.toml", "--json", "--layout", "exact=true", *repository.options)
    assert (run.status, run.json["commit"]) == (0, repository.commits[21])
    finding = run.json["cases"][0]["findings"][0]
    assert (finding["step"], finding["tensor"]) == (2, "model.norm.weight")


@pytest.fixture
def trainer_repository(parity, tmp_path):
    losses = parity("run", "small.toml", "--json").json["cases"][0]["curves"]["loss"]
    trainer = f"[trainer]\ncommand = {json.dumps([sys.executable, 'train.py'])}\nlog = 'stdout'\n"
    (tmp_path / "own.toml").write_text(WORKLOAD + trainer)

    # The module has one size in every commit, so Python's cache cannot tell them apart.
    def files(has_bug):
        return {
            "train.py": "from model import K\nprint('step,loss')\n"
            f"for s, x in {losses}: print(s, K * x, sep=',')",
            "model.py": f"K = {1.01 if has_bug else 1:.2f}",
            "steps.sh": "touch -d 2020-01-01 model.py",
        }

    return lambda **options: Repository(tmp_path, files, **options)


def test_the_commit_that_breaks_a_trainer_is_found(parity, trainer_repository):
    repository = trainer_repository()
    run = parity("bisect", "own.toml", *repository.options)
    assert run.status == 0
    assert f"this is the first bad commit: {repository.commits[21]} change 21" in run.stdout
    assert "step 1, loss" in run.stdout


def test_a_trainer_shrinks_only_in_what_it_is_told_and_then_bisects(parity, trainer_repository):
    repository = trainer_repository()
    minimal = parity("bisect", "own.toml", "--json", "--layout", "tp=2").json["minimal"]
    assert (minimal["steps"], minimal["layers"], minimal["layout"]["tp"]) == (1, 2, 2)
    assert minimal["needs"][0].startswith("perhaps tp = 2")
    run = parity("bisect", minimal["scenario"], "--json", *repository.options, "--out", "again")
    assert run.json["commit"] == repository.commits[21]


def test_commits_that_do_not_build_can_hide_the_answer(parity, trainer_repository):
    repository = trainer_repository(broken=(20,))
    run = parity("bisect", "own.toml", "--json", *repository.options)
    assert (run.status, run.json["commit"]) == (2, None)
    assert run.json["candidates"] == [repository.commits[21], repository.commits[20]]


def test_ends_that_are_not_as_the_user_says_are_refused(parity, trainer_repository):
    repository = trainer_repository()
    before = repository.state()
    for good, bad, words in [
        ("HEAD~3", "HEAD", "--good: error: commit .* does not pass"),
        ("HEAD~31", "HEAD~20", "passes"),
        ("HEAD", "HEAD~3", "does not come after"),
        ("nowhere", "HEAD", "no such commit"),
    ]:
        run = parity("bisect", "own.toml", "--good", good, "--bad", bad)
        assert (run.status, words.split(".* ")[-1] in run.stderr) == (2, True), run.stderr
    assert repository.state() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_bisection_leaves_the_checkout_as_it_was(
    trainer_repository, tmp_path, number
):
    repository = trainer_repository()
    before = repository.state()
    started = tmp_path / "started"
    build = f"echo $$ $PWD > {started}.new; mv {started}.new {started}; exec sleep 600"
    command = [PARITY, "bisect", "own.toml", *repository.options[:4], "--build", build]
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        wait_until(started.exists, "the build did not start")
        process.send_signal(number)
        assert process.wait(60) == -number
    pid, worktree = started.read_text().split()
    assert not Path("/proc", pid).exists()
    assert not Path(worktree).parent.exists()
    assert repository.state() == before
