"""Installing and packing the build, suites by name, `init` and `doctor`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, SMALL

SUITES = sorted(file.stem for file in (ROOT / "scenarios/suites").glob("*.toml"))
BRIEFLY = ["--layout", "tp=2", "--set", "training.steps=1", "--set", "model.num_hidden_layers=1"]
BRIEFLY += ["--set", "training.validate_every=1"]


def output_of(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_installation(parity, prefix, program):
    suites = parity("doctor", "--json", binary=program).json["suites"]
    assert suites == {name: f"{prefix}/share/parity/suites/{name}.toml" for name in SUITES}
    assert parity("run", "pipeline_validation", *BRIEFLY, binary=program).status == 0
    assert json.loads((prefix / "share/parity/result.schema.json").read_text())
    assert (prefix / "share/doc/parity/LICENSE").exists()
    assert (prefix / "share/doc/parity/docs/scenarios.md").exists()
    assert not list(prefix.rglob("*.h"))


@pytest.mark.unsanitized
def test_an_installation_can_be_moved_and_linked_to(parity, tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    (tmp_path / "link").symlink_to(prefix / "bin/parity")
    check_installation(parity, prefix, tmp_path / "link")


@pytest.mark.unsanitized
def test_both_packages_hold_a_working_installation(parity, tmp_path):
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (archive,), (deb,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.deb")
    output_of("tar", "-xf", archive, cwd=tmp_path)
    output_of("dpkg-deb", "--extract", deb, tmp_path / "deb")
    for prefix in (tmp_path / archive.name.removesuffix(".tar.gz"), tmp_path / "deb/usr"):
        check_installation(parity, prefix, prefix / "bin/parity")
    needs = output_of("dpkg-deb", "--field", deb, "Depends")
    assert "libhdf5" in needs
    assert "-dev" not in needs


@pytest.mark.unsanitized
def test_a_program_without_its_suites_says_so(parity, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = Path(shutil.copy(BUILD / "parity", tmp_path / "bin"))
    assert "suites are missing" in parity("run", "resume", binary=alone).stderr
    assert parity("doctor", "--json", binary=alone).json["suites"] == {}


def test_a_file_hides_a_suite_of_its_name_but_a_folder_does_not(parity, tmp_path):
    (tmp_path / "pipeline_validation").mkdir()
    for name in ("pipeline_validation", "pipeline_validation.toml"):
        (case,) = parity("run", name, *BRIEFLY, "--json").json["cases"]
        assert case["layout"]["microbatches"] == 8
    (tmp_path / "resume").write_text(SMALL)
    assert [case["name"] for case in parity("run", "resume", "--json").json["cases"]] == [
        "tp2-fp32"
    ]


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("pipline_validation", "did you mean pipeline_validation?"),
        ("small", "did you mean small.toml?"),
        ("xyzzy", ", ".join(SUITES)),
        ("absent.toml", "cannot open the file"),
        ("./resume", "cannot open the file"),
    ],
)
def test_an_unknown_scenario_is_refused_with_a_hint(parity, typed, answer):
    run = parity("run", typed)
    assert run.status == 2
    assert answer in run.stderr


@pytest.mark.unsanitized
def test_the_starter_passes_also_with_its_suggestions(parity, tmp_path):
    assert parity("init", "new/first.toml").status == 0
    run = parity("run", "new/first.toml", "--json")
    assert [case["verdict"] for case in run.json["cases"]] == ["pass"] * 4
    text = (tmp_path / "new/first.toml").read_text()
    lines = [line[2:] if line.split()[2:3] == ["="] else line for line in text.splitlines()]
    assert lines != text.splitlines()
    (tmp_path / "all.toml").write_text("\n".join(lines))
    assert parity("run", "all.toml", "--layout", "tp=2").status == 0


def test_init_replaces_nothing(parity, tmp_path):
    (tmp_path / "link.toml").symlink_to("elsewhere")
    for name in ("small.toml", "link.toml"):
        run = parity("init", name)
        assert run.status == 2
        assert "exists already" in run.stderr
    assert (tmp_path / "small.toml").read_text() == SMALL
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.unsanitized
@pytest.mark.parametrize("program", [BUILD / "parity", BUILD / "bare/parity"], ids=["all", "bare"])
def test_what_the_doctor_calls_ready_is_what_runs(parity, program):
    if not program.exists():
        pytest.skip(f"{program} is not built")
    report, text = parity("doctor", "--json", binary=program).json, parity("doctor", binary=program)
    layouts = {"cpu": "device=cpu", "cuda": "device=cuda", "nccl": "device=cuda,transport=nccl"}
    states = report["devices"] | report["transports"]
    assert list(states) == ["cpu", "cuda", "local", "mpi", "gloo", "nccl"]
    built = parity("--version", binary=program).stdout
    for name, state in states.items():
        layout = layouts.get(name, f"transport={name}")
        run = parity("run", "small.toml", "--layout", f"tp=2,{layout}", binary=program)
        assert state["ready"] == (run.status == 0), name
        assert state["built"] == (name in built)
        assert state["ready"] or state["remedy"] in text.stdout


def test_the_build_knows_its_libraries_and_machine(parity):
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    environment = parity("doctor", "--json", under=one_core).json["environment"]
    assert environment["machine"]["cores"] == 1
    assert {"compiler", "Eigen", "HDF5"} <= environment["libraries"].keys()
    for name, version in environment["libraries"].items():
        assert "." in version, name


@pytest.mark.unsanitized
def test_the_commit_follows_the_checkout(tmp_path):
    def git(*arguments):
        return output_of("git", "-c", "user.name=t", "-c", "user.email=t", *arguments, cwd=tmp_path)

    def stamp(checkout):
        script = ROOT / "cmake/StampCommit.cmake"
        output_of("cmake", f"-DCHECKOUT={checkout}", f"-DSOURCE={source}", "-P", script)
        return source.read_text().strip()

    source = tmp_path / "facts"
    source.with_suffix(".in").write_text("@COMMIT@\n")
    (tmp_path / "tracked").write_text("1")
    (tmp_path / "unpacked").mkdir()
    git("init")
    git("add", "tracked")
    git("commit", "-m", "First")
    git("tag", "-am", "A release", "v1")
    head = git("rev-parse", "HEAD").strip()
    assert stamp(tmp_path) == head
    written = source.stat().st_mtime_ns
    assert (stamp(tmp_path), source.stat().st_mtime_ns) == (head, written)
    (tmp_path / "tracked").write_text("22")
    assert stamp(tmp_path) == f"{head}-dirty"
    assert stamp(tmp_path / "unpacked") == ""
