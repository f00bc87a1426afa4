"""Times the seven layouts, judging included, beside the same layouts in PyTorch.

PARITY_PEER names the folder of the PyTorch trainer's seven_layouts.sh, and PARITY_TORCH_PYTHON a
Python that has torch.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEER = Path(os.environ.get("PARITY_PEER", ROOT.parent / "shared/peer")) / "seven_layouts.sh"
PYTHON = Path(os.environ.get("PARITY_TORCH_PYTHON", ROOT / "build/torch/bin/python"))
LEAST_SPEEDUP = 10
MOST_MEGABYTES = 1000


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak of the largest process


def measure(*command: str | Path) -> Cost:
    environment = os.environ | {"PYTHON": str(PYTHON), "PYTHONDONTWRITEBYTECODE": "1"}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def main() -> int:
    with tempfile.TemporaryDirectory() as out:
        suite = ROOT / "scenarios/suites/pipeline_validation.toml"
        ours = measure(ROOT / "build/parity", "run", suite, "--out", out)
        print(f"\nparity: {ours.seconds:.1f} s, {ours.megabytes:.0f} MB\n", flush=True)
        if not PEER.exists():
            print(f"no ratio was measured: {PEER} is absent; set PARITY_PEER", file=sys.stderr)
            return 2
        theirs = measure(PEER, out)

    speedup = theirs.seconds / ours.seconds
    print(f"\nparity {ours.seconds:.1f} s, PyTorch {theirs.seconds:.1f} s")
    print(f"speed:  {speedup:.1f} times as fast (target: at least {LEAST_SPEEDUP})")
    print(f"memory: {ours.megabytes:.0f} MB (target: under {MOST_MEGABYTES})")
    return 0 if speedup >= LEAST_SPEEDUP and ours.megabytes < MOST_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
