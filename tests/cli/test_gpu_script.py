"""tests/gpu/run, with the stand-ins in place of a GPU."""

import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from conftest import BUILD, ROOT
from processes import STAND_IN, require
from with_torch import ENVIRONMENT, PYTHON

pytestmark = pytest.mark.unsanitized


def write_script(path, lines):
    path.write_text(f"#!/bin/sh\n{lines}\n")
    path.chmod(0o755)


def wrap(program, first):
    program.rename(f"{program}.own")
    write_script(program, f'{first}\nexec "$0.own" "$@"')


@pytest.fixture
def run_parts(tmp_path):
    require(STAND_IN, "nccl")
    for folder in ("bin", "share/parity"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(STAND_IN, tmp_path / "bin/parity")
    (tmp_path / "bin/conformance_tests").symlink_to(BUILD / "tests/stand_in_tests")
    (tmp_path / "share/parity/python").symlink_to(ROOT / "python")
    shutil.copytree(ROOT / "scenarios/suites", tmp_path / "suites")
    for name in ("run", "train.py"):
        shutil.copy(ROOT / "tests/gpu" / name, tmp_path)

    def run(*parts, **variables):
        own = {"PYTHON": str(PYTHON), "PARITY_TORCH_DEVICE": "cpu", "TMPDIR": str(tmp_path)}
        env = os.environ | ENVIRONMENT | own | variables
        done = subprocess.run(["./run", *parts], cwd=tmp_path, env=env, timeout=600, check=False)
        with tarfile.open(tmp_path / "gpu-results.tar.gz") as archive:
            summary = archive.extractfile("gpu-results/summary.txt").read().decode()
            lines = [line.split()[:2] for line in summary.splitlines()]
            return done.returncode, lines, archive.getnames()

    return run


def test_the_first_parts_pass(run_parts):
    parts = ["first_step", "first_nccl", "attention", "verify"]
    status, lines, names = run_parts(*parts)
    assert (status, lines[-4:]) == (0, [["pass", part] for part in parts])
    assert {f"gpu-results/{part}.log" for part in parts} <= set(names)


def test_the_evidence_of_a_failure_is_kept(run_parts, tmp_path):
    fault = "--inject=site=lm_head/weight_gradient,effect=scale"
    wrap(tmp_path / "bin/parity", f'[ "$1" != run ] || set -- "$@" {fault}')
    status, lines, names = run_parts("first_step")
    assert (status, ["FAIL", "first_step"] in lines) == (1, True)
    assert "gpu-results/first_step/result.json" in names
    assert lines[-1] == ["dropped", "first_step/cases/microbatches8-cuda-fp32/trace.h5"]
    assert (tmp_path / "gpu-results.tar.gz").stat().st_size <= 15 * 2**20


def test_the_later_parts_name_suites_layouts_and_tests_that_exist(run_parts, tmp_path):
    wrap(tmp_path / "bin/parity", '[ "$1" != run ] || { shift; set -- plan "$@"; }')
    has_tests = '"$0.own" --gtest_list_tests "$@" | grep -q "^  "; exit'
    wrap(tmp_path / "bin/conformance_tests", has_tests)
    write_script(tmp_path / "bin/compute-sanitizer", 'until [ -x "$1" ]; do shift; done; exec "$@"')
    listed = subprocess.check_output([tmp_path / "run", "--list"], text=True).split()
    parts = [part for part in listed if part not in ("verify", "step", "long_step")]
    status, lines, _ = run_parts(*parts, PATH=f"{tmp_path}/bin:{ENVIRONMENT['PATH']}")
    assert (status, [part for word, part in lines if word == "pass"]) == (0, parts)


def test_a_filter_that_finds_no_test_has_failed(run_parts, tmp_path):
    wrap(tmp_path / "bin/conformance_tests", "set -- --gtest_filter=Renamed")
    assert run_parts("attention")[0] == 1


@pytest.mark.parametrize(("speed", "verdict"), [(1e9, "pass"), (1, "FAIL")])
def test_a_step_in_bf16_must_be_ahead_of_pytorch(run_parts, tmp_path, speed, verdict):
    benchmarks = shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    (benchmarks / "eager.py").write_text("def train(*_): return 1000, 7.0")
    shutil.copy(benchmarks / "step.toml", benchmarks / "long_step.toml")
    figures = json.dumps({"tokens_per_second": speed, "loss": 7.0})
    write_script(tmp_path / "bin/step_benchmark", f"echo '{figures}'")
    _, lines, _ = run_parts("step", "long_step")
    assert [verdict, "step"] in lines
    assert [verdict, "long_step"] in lines
    for without_pytorch in (sys.executable, "absent"):
        assert ["skipped", "step"] in run_parts("step", PYTHON=without_pytorch)[1]


def test_a_part_that_gets_no_time_has_failed(run_parts):
    status, lines, _ = run_parts("first_step", PARITY_GPU_SECONDS="0")
    assert (status, lines[-1]) == (1, ["FAIL", "first_step"])
