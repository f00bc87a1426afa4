"""Training tokens a second on one device: the engine beside PyTorch eager, from one seed.

PyTorch has flash attention where it offers that, and fused AdamW. Both report the median step.
Without PyTorch only the engine is timed.
"""

import argparse
import importlib.util
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 2e-2}  # only to be sure that both did the same work


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=list(LOSS_TOLERANCE), default="fp32")
    parser.add_argument("--scenario", type=Path, default=HERE / "step.toml")
    parser.add_argument("--parity", type=Path, default=HERE.parent / "build/parity")
    parser.add_argument(
        "--engine", type=Path, default=HERE.parent / "build/benchmarks/step_benchmark"
    )
    parser.add_argument("--at-least", type=float, default=0, help="fail below this ratio")
    options = parser.parse_args()

    layout = f"device={options.device},dtype={options.dtype}"
    ours = json.loads(subprocess.check_output([options.engine, options.scenario, layout]))
    print(f"{layout}: engine {ours['tokens_per_second']} tokens/s, last loss {ours['loss']:.5f}")
    if not all(importlib.util.find_spec(name) for name in ("torch", "safetensors")):
        print("skipped: no ratio was measured, because PyTorch or safetensors is absent")
        return 0

    from eager import train

    with tempfile.TemporaryDirectory() as seed:
        subprocess.check_output([options.parity, "seed", options.scenario, "--out", seed])
        speed, loss = train(Path(seed), options.device, options.dtype)
    print(f"{layout}: PyTorch {speed:.0f} tokens/s, last loss {loss:.5f}")
    if not math.isclose(loss, ours["loss"], rel_tol=LOSS_TOLERANCE[options.dtype]):
        print("the losses differ, so the speeds cannot be compared", file=sys.stderr)
        return 1
    ratio = ours["tokens_per_second"] / speed
    print(f"{layout}: the engine is {ratio:.2f} times as fast")
    return 0 if ratio >= options.at_least else 1


if __name__ == "__main__":
    sys.exit(main())
