"""How close correct runs come to each limit: the measure of false alarms.

python3 benchmarks/margins.py --seeds 8 [options of parity run]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
DTYPES = ("fp64", "fp32", "bf16")


def run_seed(scenario: Path, seed: int, options: list[str]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        command = [str(ROOT / "build/parity"), "run", str(scenario), "--json", "--out", out]
        command += ["--set", f"seed={seed}", "--set", f"defaults.dtype=[{','.join(DTYPES)}]"]
        done = subprocess.run(command + options, capture_output=True, text=True, check=False)
    cases: list[dict[str, Any]] = json.loads(done.stdout)["cases"]
    if not cases:
        sys.exit(done.stderr)
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument(
        "--scenario", type=Path, default=ROOT / "scenarios/suites/pipeline_validation.toml"
    )
    arguments, options = parser.parse_known_args()

    worst: dict[str, dict[str, float]] = defaultdict(dict)
    verdicts: Counter[str] = Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for case in run_seed(arguments.scenario, seed, options):
            verdicts[case["verdict"]] += 1
            if case["verdict"] != "pass":
                why = case["reason"] or case["findings"][0]["message"]
                print(f"seed {seed}, {case['name']}: {case['verdict']}: {why}")
            dtype = case["layout"]["dtype"]
            for margin in case["margins"]:
                shares = worst[margin["rule"]]
                shares[dtype] = max(shares.get(dtype, 0.0), float(margin["share"]))

    print(f"{'worst share of':14}", *(f"{dtype:>8}" for dtype in DTYPES))
    for rule, shares in worst.items():
        print(f"{rule:14}", *(f"{shares[d]:8.2g}" if d in shares else f"{'-':>8}" for d in DTYPES))
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    return 0 if set(verdicts) == {"pass"} else 1


if __name__ == "__main__":
    sys.exit(main())
