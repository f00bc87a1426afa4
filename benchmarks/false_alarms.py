"""Runs correct fp32 and bf16 cases on fresh seeds, and counts their verdicts."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SCHEDULES = ["GPipe", "1F1B", "Interleaved1F1B", "LoopedBFS", "InterleavedZeroBubble"]
SCHEDULES += ["ZBVZeroBubble", "DualPipeV"]
WORKLOADS = [
    "model.family=llama",
    "model.family=llava",
    "model.family=eagle",
    "model.tie_word_embeddings=true",
    "model.attention_dropout=0.1",
    "data.packed=true",
]


def draw_layout(draw: random.Random, workload: str) -> str:
    keys: dict[str, Any] = {
        axis: draw.choice([1, 1, 2]) for axis in ("dp", "fsdp", "cp", "tp", "pp")
    }
    if "eagle" in workload:
        keys["pp"] = 1  # it trains one layer
    keys["microbatches"] = draw.choice([1, 2, 4])
    keys["recompute"] = draw.random() < 0.25
    if keys["pp"] > 1:
        keys |= {"schedule": draw.choice(SCHEDULES), "microbatches": 4}
    if keys["cp"] > 1:
        keys["cp_method"] = draw.choice(["ring", "all_gather"])
    if keys["tp"] > 1:
        keys[draw.choice(["sp", "tp_overlap"])] = draw.random() < 0.7
    return ",".join(
        f"{key}={value}" for key, value in keys.items() if value not in (1, False) or value is True
    )


def run_seed(parity: Path, seed: int, layouts: int) -> list[dict[str, Any]]:
    """Each seed draws its own workload and layouts, and runs them in both dtypes."""
    draw = random.Random(seed)
    workload = draw.choice(WORKLOADS)
    settings = [f"seed={seed}", workload, "defaults.dtype=[fp32,bf16]", "defaults.microbatches=1"]
    settings += ["model.num_hidden_layers=4", "data.seq_len=32"]
    settings += ["training.steps=3", "training.validate_every=3"]
    drawn: set[str] = set()
    while len(drawn) < layouts:
        drawn.add(draw_layout(draw, workload) or "tp=1")
    with tempfile.TemporaryDirectory() as out:
        command = [str(parity), "run", "pipeline_validation", "--json", "--out", out]
        command += [word for setting in settings for word in ("--set", setting)]
        command += [word for layout in sorted(drawn) for word in ("--layout", layout)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    cases: list[dict[str, Any]] = json.loads(done.stdout)["cases"]
    if not cases:
        sys.exit(done.stderr)
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parity", type=Path, default=ROOT / "build/parity")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--layouts", type=int, default=5, help="for each seed")
    args = parser.parse_args()

    verdicts: Counter[str] = Counter()
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        for case in run_seed(args.parity, seed, args.layouts):
            verdicts[f"{case['layout']['dtype']} {case['verdict']}"] += 1
            if case["verdict"] != "pass":
                why = case["reason"] or case["findings"][0]["message"]
                print(f"{case['verdict']}: {why}\n  {case['command']}", flush=True)
    print(dict(sorted(verdicts.items())))


if __name__ == "__main__":
    main()
