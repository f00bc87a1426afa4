"""--repeat demands equal bits, whatever the interleaving and the number of threads."""

import json
import re
import sys

import pytest
from conftest import SMALL
from processes import PARITY, require

# One last bit, of an element that depends on the interleaving: round-off to every rule.
STRAY_BIT = ["--inject", "site=model.layers.1.mlp.up_proj/weight_gradient,effect=flip,bit=0,step=3"]


@pytest.mark.parametrize("transport", ["local", "gloo"])
def test_a_correct_case_has_the_same_bits_every_time(parity, tmp_path, transport):
    if transport == "gloo":
        require(PARITY, "gloo")
    layout = f"fsdp=2,pp=2,microbatches=2,transport={transport}"
    run = parity("run", "small.toml", "--json", "--layout", layout, "--repeat", "3")
    assert run.status == 0
    assert "3 runs gave the same bits" in run.json["cases"][0]["notes"]
    assert not (tmp_path / "parity-out/cases").exists()


def test_the_first_tensor_that_differs_is_named_with_the_seed_that_replays_it(parity):
    options = ["small.toml", "--json", "--set", "check.steps=[1]", *STRAY_BIT]
    once = parity("run", *options)
    assert once.status == 0

    (finding,) = parity("run", *options, "--repeat", "3").json["cases"][0]["findings"]
    assert [finding[key] for key in ("check", "step", "kind", "tensor")] == [
        "determinism",
        3,
        "gradient",
        "model.layers.1.mlp.up_proj.weight",
    ]

    seed = re.search(r"--interleaving (\d+)", finding["message"])[1]
    digests = [
        parity("run", *options, "--interleaving", seed).json["cases"][0]["digest"] for _ in range(2)
    ]
    assert digests[0] == digests[1] != once.json["cases"][0]["digest"]


@pytest.mark.parametrize(("wobble", "status"), [("0", 0), ("random.random() * 1e-9", 1)])
def test_a_trainers_log_must_repeat_too(parity, tmp_path, wobble, status):
    losses = parity("run", "small.toml", "--json").json["cases"][0]["curves"]["loss"]
    script = (
        f"import random\nprint('step,loss')\nfor s, x in {losses}: print(s, x + {wobble}, sep=',')"
    )
    (tmp_path / "train.py").write_text(script)
    trainer = f"[trainer]\ncommand = {json.dumps([sys.executable, 'train.py'])}\nlog = 'stdout'\n"
    (tmp_path / "own.toml").write_text(SMALL + trainer)
    assert parity("run", "own.toml").status == 0
    run = parity("run", "own.toml", "--repeat", "2")
    assert (run.status, "step 1, determinism" in run.stdout) == (status, status == 1)
