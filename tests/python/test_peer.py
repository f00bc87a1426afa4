"""A trainer that was written without the recorder in mind. Run with `pytest -m slow`."""

import difflib
import json
import os
import subprocess

import pytest
from conftest import BUILD, SUITE
from with_torch import ENVIRONMENT, NEEDS_TORCH, PEER, PYTHON

from parity import Trace

pytestmark = [*NEEDS_TORCH, pytest.mark.slow]

TORCHRUN = (
    f"{PYTHON} -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
    "--local-addr 127.0.0.1 --nproc-per-node {world} trainer.py --seed-dir {seed_dir} "
    "--fsdp {fsdp} --tp {tp} --pp {pp} --microbatches {microbatches} --schedule {schedule} "
    "--dtype {dtype} --steps {steps} --validate-every {validate_every} --out {out}/losses.csv"
)

# Each edit is (text that occurs once, what replaces it); @ stands for that text.
RECORDER = [
    ("import torch\n", "@from parity import Recorder\n"),
    (
        "weight_decay=0.1\n        )\n",
        "@        self.recorder = Recorder(self.parts, self.optimizer)\n",
    ),
    ("        norm = self.clip_gradients()\n", "        self.recorder.gradients()\n@"),
    ("        loss, grad_norm = trainer.", "        with trainer.recorder.step():\n    @"),
    (
        "        rows.append((step",
        "        trainer.recorder.log(loss=loss, grad_norm=grad_norm, val_loss=val_loss)\n@",
    ),
    ("\n    if rank == 0:\n", "    trainer.recorder.close()\n@"),
]
UNCLIPPED_PARTIALS = ("isinstance(p, DTensor) and p.grad.placements != p.placements", "False")
AVERAGING = ("sharded.set_gradient_divide_factor(1.0)", "pass")
MEAN_OF_MEANS = (
    "        losses: list[Tensor] = []\n",
    "@        self.label_count = int((labels != IGNORE_INDEX).sum()) * self.args.fsdp\n",
)
CLIPPING_BY_STAGE = ("if self.args.pp > 1:  # DTensor", "if False:  # DTensor")
OTHER_DTYPE = (
    "        return [op for op in super()._get_init_p2p_neighbors_ops() if",
    "        ops = super()._get_init_p2p_neighbors_ops()\n"
    "        for op in ops:\n"
    "            if op.op is dist.isend:\n"
    "                op.tensor = op.tensor.long()\n"
    "        return [op for op in ops if",
)


def edited(*edits):
    source = PEER.read_text()
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new.replace("@", old))
    return source


def run(folder, source, *arguments, trainer=""):
    folder.mkdir(exist_ok=True)
    (folder / "trainer.py").write_text(source)
    table = f"[trainer]\ncommand = {json.dumps(TORCHRUN.split())}\ntimeout = 900\n{trainer}"
    (folder / "scenario.toml").write_text(f"{SUITE.read_text()}\n{table}")
    done = subprocess.run(
        [
            BUILD / "parity",
            "run",
            "scenario.toml",
            "--json",
            "--jobs=1",
            "--keep-traces",
            *arguments,
        ],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        check=False,
    )
    return json.loads(done.stdout)["cases"]


def first_finding(folder, fault, layout, *arguments):
    (case,) = run(folder, edited(*RECORDER, fault), "--layout", layout, *arguments)
    assert case["verdict"] == "fail"
    return case["findings"][0], case


def test_the_recorder_takes_at_most_eight_lines():
    difference = difflib.ndiff(PEER.read_text().splitlines(), edited(*RECORDER).splitlines())
    assert sum(line.startswith("+ ") for line in difference) <= 8


def test_it_passes_in_the_seven_layouts(tmp_path):
    cases = run(tmp_path, edited(*RECORDER))
    assert [(case["verdict"], case["evidence"]) for case in cases] == [("pass", "tensors")] * 7
    assert [Trace(path.parent).violations for path in tmp_path.rglob("rank0.h5")] == [[]] * 7


def test_fsdp_passes_in_fp64_and_bf16(tmp_path):
    cases = run(tmp_path, edited(*RECORDER), "--layout", "fsdp=2,dtype=[fp64,bf16]")
    assert [case["verdict"] for case in cases] == ["pass"] * 2


def test_the_recorder_changes_no_bit_of_the_curves(tmp_path):
    layouts = ["--layout=fsdp=2,dtype=bf16", "--layout=tp=2,pp=2,schedule=InterleavedZeroBubble"]
    run(tmp_path / "with", edited(*RECORDER), *layouts)
    run(tmp_path / "without", edited(), *layouts, trainer='log = "{out}/losses.csv"')
    recorded, plain = (
        [path.read_text() for path in sorted((tmp_path / folder).rglob("losses.csv"))]
        for folder in ("with", "without")
    )
    assert len(recorded) == 2
    assert recorded == plain


def test_unclipped_partial_gradients_are_caught_at_the_first_step_that_clips(tmp_path):
    finding, case = first_finding(tmp_path, UNCLIPPED_PARTIALS, "tp=2")
    assert finding["step"] == next(step for step, norm in case["curves"]["grad_norm"] if norm > 1)
    assert finding["check"] == "update"
    assert finding["tensor"].endswith("norm.weight")


@pytest.mark.parametrize(
    ("fault", "layout", "check"),
    [
        pytest.param(AVERAGING, "fsdp=2", "gradient", id="averaging"),
        pytest.param(MEAN_OF_MEANS, "fsdp=2", "loss", id="mean_of_means"),
        pytest.param(CLIPPING_BY_STAGE, "pp=2", "replica", id="clipping_by_stage"),
        pytest.param(OTHER_DTYPE, "pp=2", "protocol", id="other_dtype"),
    ],
)
def test_a_planted_fault_is_caught_at_step_1(tmp_path, fault, layout, check):
    finding, _ = first_finding(tmp_path, fault, layout, "--set", "training.steps=2")
    assert (finding["check"], finding["step"]) == (check, 1)
