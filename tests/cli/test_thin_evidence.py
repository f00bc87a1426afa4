"""A pass says what it looked at, and is never given for what it did not."""

import json
import math

import pytest
from conftest import outcome

CURVE = {step: round(9 - 0.3 * step + 0.004 * step**2, 4) for step in range(1, 21)}
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py"\nRuntimeError: out of memory\n'


def console(curve, digits=4):
    return "".join(f"step: {step}  loss: {loss:.{digits}f}\n" for step, loss in curve.items())


def table(cell, header="step,loss"):
    return header + "\n" + "".join(f"{step},{cell(step)}\n" for step in CURVE)


def some(*steps):
    return {step: CURVE[step] for step in steps}


def scaled(factor, first=1):
    return {step: loss * (factor if step >= first else 1) for step, loss in CURVE.items()}


def hugging_face(curve):
    return "".join(f"{{'loss': {x:.4f}, 'epoch': {step / 10}}}\n" for step, x in curve.items())


@pytest.fixture
def compare(parity, tmp_path):
    def compared(run, *options, baseline=None, noise=None):
        (tmp_path / "baseline").write_text(baseline or console(CURVE))
        (tmp_path / "run").write_text(run)
        if noise:
            (tmp_path / "noise").write_text(noise)
            options += ("--noise", "noise")
        return parity("compare", "baseline", "run", "--json", *options)

    return compared


def reason(run):
    (case,) = run.json["cases"]
    assert case["verdict"] == "inconclusive"
    return case["reason"]


@pytest.mark.parametrize("blank", ["", "#N/A", "null"])
@pytest.mark.parametrize("steps", [[1], [7], [20], range(4, 20), range(12, 21)])
def test_an_empty_loss_may_be_nan(compare, blank, steps):
    run = compare(table(lambda step: blank if step in steps else CURVE[step]))
    assert f"is empty at step {steps[0]}" in reason(run)


def test_so_may_a_null_an_empty_norm_and_an_empty_cell_of_the_baseline(compare):
    lines = (json.dumps({"step": s, "loss": None if s == 5 else x}) for s, x in CURVE.items())
    assert "is empty at step 5" in reason(compare("\n".join(lines)))
    whole = table(lambda step: f"{CURVE[step]},1.5", "step,loss,grad_norm")
    holed = whole.replace(f"{CURVE[9]},1.5", f"{CURVE[9]},")
    assert "grad_norm of the run is empty at step 9" in reason(compare(holed, baseline=whole))
    assert "of the baseline is empty at step 9" in reason(compare(whole, baseline=holed))


def test_the_empty_cells_of_a_sparse_table_are_no_doubt(compare):
    assert outcome(compare(table(lambda step: "" if step % 5 else f"{CURVE[step]:.4f}"))) == "pass"
    rows = "".join(f"{s},{x},\n{s},,{'' if s % 5 else 4}\n" for s, x in CURVE.items())
    assert outcome(compare("step,loss,val_loss\n" + rows)) == "pass"


@pytest.mark.parametrize("shared", [[1], [6], [1, 2], [1, 15]])
def test_logs_that_share_too_few_steps_are_inconclusive(compare, shared):
    assert "log the" in reason(compare(console(some(*shared) | {50: 11, 100: 11})))


def test_a_log_of_every_tenth_step_passes_and_says_what_it_lacks(compare):
    (case,) = compare(console(some(1, 10, 20))).json["cases"]
    assert case["verdict"] == "pass"
    assert case["coverage"]["not_judged"] == [[2, 9], [11, 19]]


@pytest.mark.parametrize(
    ("appended", "words"),
    [
        (console(some(1, 2)), "last attempt ends at step 2"),
        (console({1: CURVE[1] + 1e-4}), "last attempt ends at step 1"),
        (TRACEBACK, "ends in a crash"),
        ("Killed\n", "ends in a crash"),
    ],
)
def test_an_earlier_run_does_not_stand_in_for_one_that_crashed(compare, appended, words):
    assert words in reason(compare(console(CURVE) + appended))


def test_nor_does_a_baseline_that_crashed_vouch_for_later_steps(compare):
    for baseline in (console(some(1, 2, 3)) + TRACEBACK, console(CURVE) + console(some(1, 2, 3))):
        assert "cut off after step 3 of 20" in reason(compare(console(CURVE), baseline=baseline))


def test_rows_that_were_dropped_may_have_been_nan(compare):
    run = "".join(
        f"step: {s}  loss: {'None' if 3 < s < 15 else f'{x:.4f}'}\n" for s, x in CURVE.items()
    )
    assert "no loss between the steps 3 and 15" in reason(compare(run))


def test_a_restart_that_finishes_and_an_ignored_error_are_no_doubt(compare):
    assert outcome(compare(console(some(1, 2, 3)) + TRACEBACK + console(CURVE))) == "pass"
    assert outcome(compare(console(CURVE) + "Exception ignored in: x\n" + TRACEBACK)) == "pass"


@pytest.mark.parametrize("options", [(), ("--dtype", "fp32"), ("--bitwise",)])
def test_losses_too_coarse_to_fail_do_not_pass(compare, options):
    run = compare(console(scaled(1.0001), 1), *options, baseline=console(CURVE, 1))
    assert "log more digits" in reason(run)


def test_nor_against_the_reference(parity, tmp_path):
    curve = dict(parity("run", "small.toml", "--json").json["cases"][0]["curves"]["loss"])
    for digits, status in ((1, 3), (4, 0)):
        (tmp_path / "log").write_text(console(curve, digits))
        assert parity("check", "small.toml", "log").status == status


@pytest.mark.parametrize("first", [1, 2, 14])
def test_a_noise_run_that_is_wrong_widens_no_limit(compare, first):
    noise = console(scaled(1.005, first))
    run = compare(console(scaled(1.004, first)), "--dtype", "fp32", noise=noise)
    assert f"at step {first}, the noise run's loss" in reason(run)


def test_nor_does_one_that_is_sparse_or_wrong_by_degrees(compare):
    def sparse(factor):
        return console({20 * step: loss * factor for step, loss in CURVE.items()})

    run = compare(sparse(1.03), "--dtype", "fp32", baseline=sparse(1), noise=sparse(1.005))
    assert "at step 20, the noise run's loss" in reason(run)
    noise = console({step: x * (1 + 0.9e-5 * step**2) for step, x in CURVE.items()}, 6)
    assert outcome(compare(console(scaled(1.003)), "--dtype", "fp32", noise=noise)) == "loss 1"


def test_a_noise_run_may_drift_away_by_degrees(compare):
    drifting = {step: loss * (1 + 1e-6 * 1.5**step) for step, loss in CURVE.items()}
    run = compare(console(CURVE, 6), "--dtype", "fp32", noise=console(drifting, 6))
    assert outcome(run) == "pass"


def test_entries_that_may_be_many_steps_apart_are_no_false_alarm(compare):
    def against(curve, *options):
        return compare(hugging_face(curve), *options, baseline=hugging_face(CURVE))

    assert outcome(against(scaled(1.0002))) == "pass"
    assert "trainer_state.json" in reason(against(scaled(1.003)))
    assert outcome(against(scaled(1.003), "--first-step", "1")) == "loss 1"
    assert outcome(against(scaled(1.2))) == "loss 1"
    assert outcome(against(CURVE | {4: math.nan})) == "loss 4"


def test_every_report_shows_the_coverage(parity, tmp_path):
    run = parity("run", "small.toml", "--set", "training.steps=9", "--set", "check.steps=[1,2,9]")
    words = "steps 1, 2, 9 by tensors; steps 3-8 by curves alone"
    assert f"coverage: {words}" in run.stdout
    for report in ("summary.md", "junit.xml"):
        assert words in (tmp_path / "parity-out" / report).read_text().replace("\\", "")
    assert words in parity("report", "parity-out", "--out", "again").stdout


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_batch_of_one_repeated_token_is_no_false_alarm(parity, tmp_path, seed):
    (tmp_path / "tokens.txt").write_text("7 " * 4000)
    settings = [f"seed={seed}", "data.tokens=tokens.txt", "data.seq_len=64", "training.steps=8"]
    options = [f"--set={setting}" for setting in [*settings, "check.steps=all"]]
    run = parity("run", "small.toml", *options, "--layout", "tp=2,dtype=[fp64,fp32,bf16]")
    assert run.status in (0, 3), run.stdout
