"""Agreement with PyTorch itself."""

import csv
import subprocess

import pytest
from conftest import SUITE
from with_torch import NEEDS_TORCH, PEER, PYTHON

LOAD_AND_SAVE = """
import sys, torch, safetensors.torch, transformers
model, info = transformers.AutoModelForCausalLM.from_pretrained("seed", output_loading_info=True)
assert not any(info.values()), info
batches = safetensors.torch.load_file("seed/batches.safetensors")
logits = model(batches["train.input_ids"][0]).logits
print(torch.nn.functional.cross_entropy(logits.transpose(1, 2), batches["train.labels"][0]).item())
model.to(getattr(torch, sys.argv[1])).save_pretrained("saved", max_shard_size="20KB")
"""

pytestmark = NEEDS_TORCH


def python(folder, *arguments):
    return subprocess.check_output([PYTHON, "-B", *arguments], cwd=folder, text=True)


def test_an_independent_trainer_agrees_with_the_reference_in_fp64(parity, tmp_path):
    parity("seed", SUITE, "--out", "seed")
    python(tmp_path, PEER, "--seed-dir", "seed", "--dtype", "fp64", "--validate-every", "5")
    rows = list(csv.DictReader((tmp_path / "losses.csv").read_text().splitlines()))
    run = parity("run", SUITE, "--json", "--set", "seed_dir=seed", "--layout", "dtype=fp64")
    for metric, count in (("loss", 10), ("grad_norm", 10), ("val_loss", 2)):
        theirs = {int(row["step"]): float(row[metric]) for row in rows if row[metric]}
        assert len(theirs) == count
        ours = dict(run.json["cases"][0]["reference_curves"][metric])
        assert ours == pytest.approx(theirs, rel=0, abs=1e-11)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_transformers_loads_our_seed_and_we_load_what_it_saves(parity, tmp_path, dtype):
    parity("seed", "small.toml", "--out", "seed")
    their_loss = float(python(tmp_path, "-c", LOAD_AND_SAVE, dtype))
    for folder, tolerance in (("seed", 1e-6), ("saved", 1e-2)):
        run = parity("run", "small.toml", "--json", "--set", f"seed_dir={folder}")
        assert run.status == 0
        assert run.json["cases"][0]["curves"]["loss"][0][1] == pytest.approx(their_loss, tolerance)
