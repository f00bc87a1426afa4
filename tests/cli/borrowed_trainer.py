"""Usage: borrowed_trainer.py PARITY SCENARIO [OPTION...]

A trainer without PyTorch: it runs the engine, and leaves its trace as a recorder would have.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py

with tempfile.TemporaryDirectory() as out:
    options = ["--json", "--keep-traces", "--out", out]
    options += ["--set", f"check.steps=[{os.environ['PARITY_STEPS']}]"]
    run = subprocess.run(
        [sys.argv[1], "run", *sys.argv[2:], *options], capture_output=True, check=False
    )
    (case,) = json.loads(run.stdout)["cases"]
    files = sorted(Path(case["traces"]).glob("*.h5"))
    for rank, file in enumerate(files):
        with h5py.File(file, "r+") as trace:
            strings = trace["strings"].asstr()[:]
            pieces = trace["pieces"][:]
            del trace["pieces"]
            trace["pieces"] = pieces[["activation" not in strings[k] for k in pieces["kind"]]]
            trace.attrs["ranks"] = len(files)
            trace.attrs["layout"] = json.dumps({"dtype": case["layout"]["dtype"]})
        Path(os.environ["PARITY_TRACE"]).mkdir(exist_ok=True)
        shutil.copy(file, Path(os.environ["PARITY_TRACE"]) / f"rank{rank}.h5")
