"""Verdicts on a trainer as people write it: `check` against the reference, and `compare`."""

import json
import os
import subprocess

import pytest
from conftest import BUILD, ROOT, outcome
from with_torch import ENVIRONMENT, NEEDS_TORCH, PYTHON

from parity import Trace

pytestmark = NEEDS_TORCH

SCENARIO = """seed = 3
[model]
num_hidden_layers = 2
vocab_size = {vocabulary}
[data]
global_batch = 4
seq_len = 32
[training]
steps = 6
"""
ONE = "model.layers.0.mlp.up_proj.weight"
NORMS = ["model.layers.0.input_layernorm", "model.layers.1.post_attention_layernorm", "model.norm"]
SPLIT = {"microbatches": 2}
SPARSE = {"values_at": "1,2", "logs_norm": False}
WARMING = {"lr": 1e-4, "warmup": 4}
LATE_FAULTS = {
    "zero": f"gradient 3 {ONE}",
    "half": "gradient 3 lm_head.weight",
    "infinite": f"gradient 3 {ONE}",
    "thousandth": f"gradient 3 {ONE}",
    "shuffled": f"gradient 3 {ONE}",
    "rate": "update 3 model.embed_tokens.weight",
    "unclipped": "update 3 model.embed_tokens.weight",
    "logged_norm": "grad_norm 3",
}
RUNS = {
    "single": {},
    "split": SPLIT,
    "wide": {"dtype": "float64"},
    "wide_wrong": {"dtype": "float64", "fault": "thousandth", "fault_from": 1},
    "early_thousandth": SPLIT | {"fault": "thousandth", "fault_from": 1},
    **{fault: SPLIT | {"fault": fault} for fault in LATE_FAULTS},
    "sparse": SPARSE,
    "sparse_split": SPARSE | SPLIT,
    **{f"sparse_{f}": SPARSE | SPLIT | {"fault": f} for f in ("zero", "half", "infinite")},
    "warming": WARMING,
    "warming_no_decay": WARMING | SPLIT | {"fault": "no_decay"},
    "warming_first_step": WARMING | SPLIT | {"fault": "no_decay", "values_at": "1"},
    "relu": {"activation": "relu"},
    "relu_split": SPLIT | {"activation": "relu"},
    "bf16": {"autocast": "bfloat16"},
    "bf16_split": SPLIT | {"autocast": "bfloat16", "attention": "eager"},
    "bf16_sparse_half": SPLIT | SPARSE | {"autocast": "bfloat16", "fault": "half"},
    "bf16_half": SPLIT | {"autocast": "bfloat16", "fault": "half"},
    "fp16": {"autocast": "float16"},
    "tf32_round": {"tf32": "round", "attention": "eager"},
    "tf32_cut": {"tf32": "cut", "attention": "eager"},
    "tf32_half": {"tf32": "round", "fault": "half"},
    "fp16_factors": {"tf32": "fp16"},
    "short": {"steps": 2},
    "stuck": WARMING | {"fault": "stuck", "fault_from": 1, "values_at": "1"},
    "slowest_beta": {"beta2": 0.9999},
    "slowest_fp32_powers": {"beta2": 0.9999, "fp32_powers": True},
    "slow_beta": {"beta2": 0.999},
    "fp32_powers": {"beta2": 0.999, "fp32_powers": True},
    **{norm: {"small_epsilon_in": norm} for norm in NORMS},
    "large": {"seed": "large-seed"},
    "large_split": {"seed": "large-seed", "values_at": "1,2"} | SPLIT,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    for name, vocabulary in (("small", 512), ("large", 32000)):
        (folder / f"{name}.toml").write_text(SCENARIO.format(vocabulary=vocabulary))
        seed = [BUILD / "parity", "seed", f"{name}.toml", "--out", f"{name}-seed"]
        subprocess.run(seed, cwd=folder, check=True)
    runs = {name: {"seed": "small-seed"} | fields for name, fields in RUNS.items()}
    (folder / "runs.json").write_text(json.dumps(runs))
    trainer = [PYTHON, "-B", ROOT / "tests/python/jobs/stock_trainer.py", "runs.json"]
    subprocess.run(trainer, cwd=folder, env=os.environ | ENVIRONMENT, check=True)
    return folder


@pytest.fixture
def check(parity, folder):
    def judged(run, *options, scenario="small.toml"):
        return parity("check", folder / scenario, folder / run, "--json", *options)

    return judged


@pytest.fixture
def compare(parity, folder):
    return lambda a, b, *options: parity("compare", folder / a, folder / b, "--json", *options)


@pytest.mark.parametrize(
    ("baseline", "run"),
    [
        ("single", "split"),
        ("relu", "relu_split"),
        ("bf16", "bf16_split"),
        ("slow_beta", "fp32_powers"),
        ("slowest_beta", "slowest_fp32_powers"),
    ],
)
def test_two_correct_runs_pass_by_the_tensors_of_later_steps_too(compare, baseline, run):
    (case,) = compare(baseline, run).json["cases"]
    assert case["verdict"] == "pass"
    assert case["checked_steps"][:3] == [1, 2, 3]


@pytest.mark.parametrize(("fault", "expected"), LATE_FAULTS.items())
def test_a_fault_that_starts_at_step_3_is_located(compare, fault, expected):
    assert outcome(compare("single", fault)) == expected


def test_halved_gradients_are_located_in_bf16(compare):
    for run in ("bf16_half", "bf16_sparse_half"):
        assert outcome(compare("bf16", run)) == "gradient 3 lm_head.weight"


@pytest.mark.parametrize("fault", ["zero", "half", "infinite"])
def test_a_gross_fault_is_located_at_a_step_without_values(compare, fault):
    assert outcome(compare("sparse", f"sparse_{fault}")) == LATE_FAULTS[fault]


def test_a_pass_says_which_steps_had_no_values(compare):
    (case,) = compare("sparse", "sparse_split").json["cases"]
    coverage = case["coverage"]
    assert case["verdict"] == "pass"
    assert (coverage["by_tensors"], coverage["by_curves"]) == ([[1, 2]], [[3, 6]])
    assert [one["what"] for one in coverage["left_out"]] == ["activations"]


def test_a_lost_weight_decay_is_found_after_a_first_learning_rate_of_zero(compare):
    assert outcome(compare("warming", "warming_no_decay")).startswith("update 2")
    (case,) = compare("warming", "warming_first_step").json["cases"]
    assert case["verdict"] == "inconclusive"
    assert "record the values of step 2" in case["reason"]


def test_weights_that_never_move_are_found_without_values(compare):
    assert outcome(compare("warming", "stuck")) == "update 2"


def test_steps_past_the_baselines_end_are_held_to_themselves(compare):
    assert outcome(compare("short", "infinite")) == LATE_FAULTS["infinite"]
    assert compare("short", "split").json["cases"][0]["coverage"]["not_judged"] == [[3, 6]]


def test_a_noise_run_that_shares_the_bug_does_not_excuse_it(compare, folder):
    assert outcome(compare("single", "split", "--noise", folder / "wide")) == "pass"
    run = compare("single", "early_thousandth", "--noise", folder / "wide_wrong")
    assert run.status in (1, 3)


def test_stock_clipping_passes_with_a_large_vocabulary(check, compare):
    assert outcome(check("large", scenario="large.toml")) == "pass"
    assert outcome(check("large_split", scenario="large.toml")) == "pass"
    assert outcome(compare("large", "large_split")) == "pass"


def test_bias_corrections_in_fp32_pass_and_a_wrong_rate_does_not(check):
    assert outcome(check("fp32_powers", "--set", "training.betas=[0.9,0.999]")) == "pass"
    assert outcome(check("rate")).startswith("update 3")


@pytest.mark.parametrize("run", ["tf32_round", "tf32_cut"])
def test_tf32_is_named_and_judged_at_its_precision(check, compare, folder, run):
    assert Trace(folder / run).layout == {"dtype": "tf32"}
    for result in (check(run), compare("single", run)):
        assert outcome(result) == "pass"
        assert any("TF32" in note for note in result.json["cases"][0]["notes"])


def test_tf32_is_no_excuse_where_it_is_only_allowed_or_the_fault_is_larger(check, folder):
    assert Trace(folder / "single").layout == {"dtype": "fp32"}
    assert outcome(check("tf32_half")) == "gradient 3 lm_head.weight"


def test_fp16_does_not_pass_as_another_dtype(check, compare):
    assert outcome(check("fp16", "--dtype", "bf16")) == "dtype 1"
    assert outcome(check("fp16_factors")) == "dtype 1"
    assert outcome(compare("bf16", "fp16")) == "dtype 0"
    assert outcome(compare("single", "fp16", "--dtype", "fp32")) == "dtype 0"


@pytest.mark.parametrize("norm", NORMS)
def test_one_norms_epsilon_is_caught_at_step_1(check, norm):
    assert outcome(check("single")) == "pass"
    assert outcome(check(norm)).startswith("gradient 1")
