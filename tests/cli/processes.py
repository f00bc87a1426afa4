"""Starting, finding and ending the processes of a run."""

import fnmatch
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from conftest import BUILD

PARITY = BUILD / "parity"
STAND_IN = BUILD / "tests/stand_ins/parity_on_stand_ins"
MESH = "fsdp=2,tp=2,pp=2,microbatches=2"
LONG = ("--set", "training.steps=400", "--set", "training.validate_every=0")


def require(binary, backend=""):
    if not binary.exists():
        pytest.skip(f"{binary.relative_to(BUILD)} is not built")
    version = subprocess.run([binary, "--version"], capture_output=True, text=True, check=True)
    if backend not in version.stdout:
        pytest.skip(f"this build has no {backend}")


def wait_until(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, what
        time.sleep(0.01)


def processes_of(folder):
    """The environment of each living process that was started for this test, by its id."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            entries = path.read_text(errors="replace").split("\0")
            if f"PARITY_TEST={folder}" in entries:
                found[int(path.parent.name)] = dict(e.split("=", 1) for e in entries if "=" in e)
    return found


def pid_of_rank(folder, rank, world):
    """Waits until the case has started."""

    def count_traces():  # os.walk passes over a folder that goes away, where rglob raises
        return sum(len(fnmatch.filter(files, "rank*.h5")) for _, _, files in os.walk(folder))

    wait_until(lambda: count_traces() == world, "the ranks did not start")
    names = ("OMPI_COMM_WORLD_RANK", "PARITY_RANK", "RANK")
    (pid,) = [pid for pid, env in processes_of(folder).items() if str(rank) in map(env.get, names)]
    return pid


@contextmanager
def started(folder, *commands):
    """Each command is its words and its extra environment."""
    base = os.environ | {"PARITY_TEST": str(folder), "TMPDIR": str(folder)}
    with (folder / "output.txt").open("w") as output:
        running = [
            subprocess.Popen(words, cwd=folder, env=base | env, stdout=output, stderr=output)
            for words, env in commands
        ]
    try:
        yield running
    finally:
        for pid in processes_of(folder):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in running:
            process.wait()
        print(output_of(folder))


def output_of(folder):
    return (folder / "output.txt").read_text()


def statuses(running):
    return [process.wait(timeout=300) for process in running]


def cases_in(folder):
    return json.loads((folder / "parity-out/result.json").read_text())["cases"]
