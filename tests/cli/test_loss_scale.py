"""fp16: the reference follows the steps that a run skips, and each skip needs a reason."""

import pytest
from conftest import outcome

HIGH = ["--set=training.loss_scale=4194304", "--set=training.loss_scale_window=2"]
HIGH += ["--set=training.steps=12", "--set=training.warmup_steps=8"]


@pytest.fixture
def run(parity):
    return lambda layout, *options: parity(
        "run", "small.toml", "--json", "--layout", f"{layout},dtype=fp16", *options
    )


def steps_with(case, metric):
    return [step for step, _ in case["curves"][metric]]


@pytest.mark.parametrize(
    "layout", ["tp=2,pp=2,microbatches=2", "fsdp=2,resume_at=5", "tp=2,exact=true"]
)
def test_steps_that_overflow_are_skipped_and_checked(run, layout):
    (case,) = run(layout, *HIGH, "--set=check.steps=[1,2,12]").json["cases"]
    updated = steps_with(case, "grad_norm")
    skipped = set(steps_with(case, "loss")) - set(updated)
    assert case["verdict"] == "pass"
    assert min(skipped) < min(updated) < max(skipped)  # the scale falls, and grows again
    assert skipped <= set(case["checked_steps"])


def test_a_skip_that_no_overflow_explains_fails_even_at_an_unchecked_step(run):
    fault = "--inject=site=*.1.mlp/swiglu_gradient,effect=scale,factor=1e9,step=4"
    options = ["--set=training.steps=6", "--set=training.validate_every=0"]
    done = run("tp=2", *options, "--set=check.steps=[1,2,6]", fault)
    assert outcome(done) == "gradient 4"
    assert "finite even at 4 times its scale of 65536" in done.stdout


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("model.norm.weight/unscale,effect=skip", "gradient 1 model.norm.weight"),
        ("loss/ones,effect=scale,factor=0.5", "gradient 1 token_losses"),
    ],
)
def test_a_wrong_scale_is_located(run, fault, found):
    assert outcome(run("tp=2", f"--inject=site={fault}")) == found


def test_a_run_that_never_updates_is_inconclusive(run):
    done = run("tp=2", f"--set=training.loss_scale={2**40}")
    assert outcome(done) == "inconclusive"
    assert "lower training.loss_scale" in done.stdout
