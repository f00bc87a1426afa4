"""The interpreter that has PyTorch, which the tests' own does not. `./dev test` installs it."""

import os
from pathlib import Path

import pytest
from conftest import ROOT

PYTHON = Path(os.environ.get("PARITY_TORCH_PYTHON", ROOT / "build/torch/bin/python"))
ENVIRONMENT = {
    "PATH": f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": f"{ROOT / 'python'}{os.pathsep}{ROOT / 'examples/pytorch'}",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
NEEDS_TORCH = [pytest.mark.unsanitized]
PEER = ROOT / "tests/peer/torch_trainer.py"
