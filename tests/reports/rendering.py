"""From a result to its page."""

import json
import re
import subprocess
from pathlib import Path

from conftest import BUILD
from sample_results import Json


def render(result: Json, folder: Path) -> Path:
    saved, out = folder / "saved", folder / "rendered"
    saved.mkdir(parents=True, exist_ok=True)
    (saved / "result.json").write_text(json.dumps(result))
    page = out / "report.html"
    page.unlink(missing_ok=True)
    command: list[str | Path] = [BUILD / "parity", "report", saved, "--out", out]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert page.exists(), done.stderr
    return page


def swap_result(page: Path, result: Json) -> Path:
    """Puts a result into a page unchecked, as for one that contradicts itself."""
    text = json.dumps(result).replace("<", "\\u003c")
    swapped, count = re.subn(
        r'(?<=type="application/json">)[^<]*', lambda _: text, page.read_text()
    )
    assert count == 1
    page.write_text(swapped)
    return page
