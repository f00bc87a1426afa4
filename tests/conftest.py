import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("PARITY_BUILD", "build")
SUITE = ROOT / "scenarios/suites/pipeline_validation.toml"
REPORTS = {"result.json", "report.html", "summary.md", "curves.svg", "junit.xml"}
SMALL = """\
[model]
vocab_size = 50
hidden_size = 32
intermediate_size = 46
num_hidden_layers = 2

[data]
global_batch = 4
seq_len = 9

[training]
steps = 3
validate_every = 2

[[layout]]
tp = 2
"""


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def outcome(run):
    """The verdict of a run's one case, or else its first finding."""
    (case,) = run.json["cases"]
    if not case["findings"]:
        return case["verdict"]
    finding = case["findings"][0]
    return f"{finding['check']} {finding['step']} {finding['tensor'] or ''}".strip()


@pytest.fixture
def parity(tmp_path):
    """Runs the command in a fresh folder that holds small.toml."""
    (tmp_path / "small.toml").write_text(SMALL)

    def run(*arguments, under=(), binary=BUILD / "parity", env=None):
        done = subprocess.run(
            [*under, binary, *arguments],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        return Run(done.returncode, done.stdout, done.stderr)

    return run
