"""Measures each target of docs/performance.md, with both sides of a ratio in this one run.

PARITY_TORCH_PYTHON names a Python with torch. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("PARITY_BUILD", "build")
PEER = ROOT / "tests/peer"
PYTHON = Path(os.environ.get("PARITY_TORCH_PYTHON", ROOT / "build/torch/bin/python"))
ENVIRONMENT = os.environ | {"PYTHON": str(PYTHON), "PYTHONDONTWRITEBYTECODE": "1"}


@dataclass(frozen=True)
class Figure:
    what: str
    detail: str
    value: float
    target: float
    at_most: bool = False

    @property
    def is_met(self) -> bool:
        return self.value <= self.target if self.at_most else self.value >= self.target

    def __str__(self) -> str:
        bound = f"{'≤' if self.at_most else '≥'} {self.target:g}{'' if self.is_met else ', missed'}"
        return f"| {self.what} | {self.detail} | {self.value:.3g} | {bound} |"


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float  # the peak of the largest process


def measure(*command: str | Path) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def run(*arguments: str | Path) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        return measure(BUILD / "parity", "run", *arguments, "--out", out)


def our_tokens_per_second(case: str) -> float:
    command = [str(BUILD / "benchmarks/parts_benchmark"), f"--benchmark_filter=^{case}/"]
    command += ["--benchmark_format=json", "--benchmark_min_time=3"]
    (result,) = json.loads(subprocess.check_output(command))["benchmarks"]
    return float(result["tokens"])


def peer_tokens_per_second(dtype: str) -> float:
    environment = ENVIRONMENT | {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    with tempfile.TemporaryDirectory() as seed:
        measure(PYTHON, PEER / "make_seed.py", "--preset", "small", "--steps", "4", "--out", seed)
        options = ["--seed-dir", seed, "--steps", "4", "--dtype", dtype, "--out", f"{seed}/l.csv"]
        command = [str(PYTHON), str(PEER / "torch_trainer.py"), *options]
        return float(subprocess.check_output(command, env=environment).split()[-2])


def seven_layouts() -> Iterator[Figure]:
    ours = run("pipeline_validation", "--set", "check.steps=[1,2,6,10]")
    every_step = run("pipeline_validation", "--set", "check.steps=all")
    yield Figure("Seven layouts, judged: GB", "", every_step.gigabytes, 1, at_most=True)
    with tempfile.TemporaryDirectory() as out:
        command = [str(PYTHON), str(PEER / "seven_layouts.py"), out]
        theirs = float(subprocess.check_output(command, env=ENVIRONMENT).split()[-2])
    for what, cost, target in [("steps 1, 2, 6 and 10", ours, 15), ("every step", every_step, 8)]:
        detail = f"{cost.seconds:.1f} s against {theirs:.0f} s"
        yield Figure(
            f"Their speed over PyTorch's, with {what} checked",
            detail,
            theirs / cost.seconds,
            target,
        )


def tokens() -> Iterator[Figure]:
    for who, case, dtype, target in [
        ("engine", "engine", "fp32", 1.25),
        ("reference", "fp64_reference", "fp64", 2),
    ]:
        # One run of a few seconds varies by a tenth, so the two take turns.
        turns = [
            (our_tokens_per_second(f"{case}/small"), peer_tokens_per_second(dtype))
            for _ in range(3)
        ]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        detail = f"{ours:,.0f} tokens/s against {theirs:,.0f}"
        yield Figure(
            f"The {who} on `small` in {dtype}, over PyTorch", detail, ours / theirs, target
        )


def exact() -> Iterator[Figure]:
    for case, what in [("small", "`small`, one rank"), ("tiny_mesh", "`tiny`, 8 ranks")]:
        usual, ours = (our_tokens_per_second(f"engine/{case}{end}") for end in ("", "_exact"))
        detail = f"{ours:,.0f} tokens/s against {usual:,.0f}"
        yield Figure(f"The cost of `exact`: {what}", detail, usual / ours, 4, at_most=True)


def expert_state(layout: str) -> int:
    """The values of experts' weights and optimizer state on the rank that holds the most."""
    with tempfile.TemporaryDirectory() as out:
        options = ["--layout", layout, "--set=training.steps=1", "--keep-traces", "--out", out]
        measure(BUILD / "parity", "run", "expert_parallel", *options)
        with h5py.File(next(Path(out).rglob("trace.h5"))) as trace:
            strings, pieces = trace["strings"].asstr()[:], trace["pieces"][:]
    held: Counter[int] = Counter()
    for piece in pieces:
        if ".experts." in strings[piece["name"]] and strings[piece["kind"]].startswith("start_"):
            held[piece["rank"]] += int(piece["extent"][: piece["ndim"]].prod())
    return max(held.values())


def experts() -> Iterator[Figure]:
    whole = expert_state("ep=1")
    for ep in (2, 4, 8):
        own = expert_state(f"fsdp={ep},ep={ep},microbatches=1")
        what = f"A rank's expert weights and state with `fsdp` = `ep` = {ep}, times `ep`"
        yield Figure(what, f"{own:,} values of {whole:,}", own * ep / whole, 1, at_most=True)
    for case, where in [("small", "one rank"), ("small_fsdp4", "FSDP 4 with EP 4")]:
        dense, ours = (our_tokens_per_second(f"engine/{case}{end}") for end in ("", "_experts"))
        detail = f"{ours:,.0f} tokens/s against {dense:,.0f}"
        yield Figure(
            f"The cost of experts: `small`, {where}", detail, dense / ours, 1.5, at_most=True
        )


def growth() -> Iterator[Figure]:
    mesh = "fsdp=2,pp=2,microbatches=[2,4,8],schedule=[GPipe,1F1B]"
    ten_ways = "cp_method=[ring,all_gather],layers_per_stage=[[2,6],[3,5],[4,4],[5,3],[6,2]]"
    base = run("pipeline_validation", "--layout", mesh)
    for what, options in [
        ("steps", ["--layout", mesh, "--set", "training.steps=100"]),
        ("cases", ["--layout", f"{mesh},{ten_ways}"]),
    ]:
        more = run("pipeline_validation", *options)
        detail = f"{more.seconds:.1f} s against {base.seconds:.1f} s"
        ratio = more.seconds / base.seconds
        yield Figure(f"Ten times the {what}: time", detail, ratio, 11, at_most=True)
        detail = f"{more.gigabytes:.2f} GB against {base.gigabytes:.2f} GB"
        ratio = more.gigabytes / base.gigabytes
        most = 1.15 if what == "cases" else 1.2
        yield Figure(f"Ten times the {what}: memory", detail, ratio, most, at_most=True)


def plan() -> Iterator[Figure]:
    options = ["--set=model.preset=llama3-405b", "--set=data.global_batch=2048"]
    options += ["--set=data.seq_len=8192", "--set=training.validate_every=0"]
    options += ["--layout=fsdp=128,tp=8,pp=16,schedule=1F1B,microbatches=16,dtype=bf16"]
    fault = "--inject=site=*.mlp.up_proj.weight/reduce_scatter,effect=skip,rank=9001"
    with tempfile.TemporaryDirectory() as out:
        command = [str(BUILD / "parity"), "plan", "pipeline_validation", *options, "--out", out]
        cost = measure(*command)
        faulty = subprocess.run([*command, fault, "--json"], capture_output=True, check=False)
    if 9001 not in json.loads(faulty.stdout)["cases"][0]["findings"][0]["ranks"]:
        sys.exit("the plan missed a fault on one rank")
    what = "`plan` of the 405B layout on 16,384 ranks: GB"
    yield Figure(what, f"{cost.seconds:.1f} s", cost.gigabytes, 1.5, at_most=True)


def large() -> Iterator[Figure]:
    cost = run(ROOT / "benchmarks/large.toml")
    what = "134 million parameters on 8 ranks, judged: GB"
    yield Figure(what, f"{cost.seconds:.0f} s", cost.gigabytes, 6, at_most=True)


def main() -> int:
    parts: dict[str, Callable[[], Iterator[Figure]]] = {
        part.__name__: part for part in (seven_layouts, tokens, exact, experts, growth, plan, large)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(parts), help="repeatable")
    wanted = parser.parse_args().only or list(parts)

    figures = [figure for name in wanted for figure in parts[name]()]
    print("\n| Measure | Measured | Figure | Target |\n| --- | --- | --- | --- |")
    print(*figures, sep="\n")
    return 0 if all(figure.is_met for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
