"""Each folder includes only the folders that docs/architecture.md lets it use."""

import re

from conftest import ROOT

USES = {
    "core": [],
    "scenarios": ["core"],
    "trace": ["core"],
    "reference": ["scenarios"],
    "kernels": ["core"],
    "parallel": ["kernels", "scenarios", "trace"],
    "compare": ["trace"],
    "reports": ["compare"],
    "harness": ["compare", "parallel", "reference", "reports"],
}


def reachable(folder):
    return {folder}.union(*(reachable(used) for used in USES[folder]))


def forbidden_includes(folder, text):
    quoted = re.findall(r'#\s*include\s*"([^"/]*)', text)
    angled = [name for name in re.findall(r"#\s*include\s*<([^>/]*)/", text) if name in USES]
    return set(quoted + angled) - reachable(folder)


def test_includes_follow_the_table():
    for folder in USES:
        files = [p for p in (ROOT / folder).rglob("*") if p.suffix in (".h", ".cpp", ".cu", ".cuh")]
        assert files
        for path in files:
            assert not forbidden_includes(folder, path.read_text()), path


def test_the_reference_and_the_engine_cannot_include_each_other():
    assert forbidden_includes("reference", '#include "kernels/kernel.h"') == {"kernels"}
    assert forbidden_includes("parallel", "#include <reference/model.h>") == {"reference"}
    assert forbidden_includes("kernels", '#include "../reference/model.h"') == {".."}
