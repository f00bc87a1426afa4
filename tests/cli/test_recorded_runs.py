"""check, compare and show, on the engine's traces and on small logs."""

import math
import shutil
import subprocess

import h5py
import pytest
from conftest import ROOT, SMALL, outcome
from processes import PARITY

SHARED_LOGS = ROOT.parent / "shared/logs"


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Gives the folder of a run's traces."""
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "small.toml").write_text(SMALL)

    def traces(layout, *options):
        out = folder / "".join(filter(str.isalnum, layout + "".join(options)))
        if not out.exists():
            command = [
                PARITY,
                "run",
                "small.toml",
                "--keep-traces",
                "--out",
                out,
                "--layout",
                layout,
            ]
            subprocess.run([*command, *options], cwd=folder, capture_output=True, check=False)
        (case,) = (out / "cases").iterdir()
        return case

    return traces


def inject(site, effect="scale"):
    return "--inject", f"site={site},effect={effect}"


def test_check_judges_a_trace_as_run_did(parity, record):
    resumed = record("fsdp=2,recompute=true,dtype=bf16,resume_at=1,resume_as={fsdp=1,tp=2}")
    assert outcome(parity("check", "small.toml", resumed, "--json")) == "pass"
    assert outcome(parity("check", "small.toml", resumed, "--json", "--dtype", "fp32")).startswith(
        "dtype"
    )
    wrong = record("tp=2", *inject("lm_head/weight_gradient"))
    assert outcome(parity("check", "small.toml", wrong, "--json")) == "gradient 1 lm_head.weight"
    other = parity("check", "small.toml", record("tp=2"), "--json", "--set", "seed=1")
    assert outcome(other) == "state 1 model.embed_tokens.weight"


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), "pass"),
        (inject("*.1.mlp/all_reduce"), "activation 1 model.layers.1"),
        (inject("model.norm/weight_gradient"), "gradient 1 model.norm.weight"),
        (("--set", "training.clip_norm=0.99"), "update 1 model.embed_tokens.weight"),
        (("--set", "training.weight_decay=0"), "update 1 model.embed_tokens.weight"),
        (("--set", "seed=1"), "state 1 model.embed_tokens.weight"),
        (inject("*.0.mlp/all_reduce", "skip,rank=1"), "protocol 1"),
    ],
)
def test_compare_judges_a_layout_by_a_single_device(parity, record, calibrated, options, expected):
    noise = ["--noise", record("dtype=fp64")] if calibrated else []
    run = parity("compare", record("tp=1"), record("tp=2,fsdp=2", *options), "--json", *noise)
    assert outcome(run) == expected
    if expected == "pass":
        assert run.json["cases"][0]["evidence"] == "tensors"
        assert ("uncalibrated" in run.stdout) != calibrated


def test_compare_in_bf16_needs_a_wider_noise_run_and_the_same_dtype(parity, record):
    baseline, run = record("dtype=bf16"), record("dtype=bf16,tp=2,fsdp=2")
    assert parity("compare", baseline, run).status == 0
    assert parity("compare", baseline, run, "--noise", record("tp=1")).status == 0
    assert "not wider" in parity("compare", record("tp=1"), record("tp=2"), "--noise", run).stderr
    assert outcome(parity("compare", record("tp=1"), run, "--json")) == "dtype 0"
    assert "the baseline itself" in parity("compare", run, run / "trace.h5").stderr
    assert "the noise run itself" in parity("compare", baseline, run, "--noise", run).stderr


def test_bitwise_allows_no_round_off(parity, record):
    def compared(run):
        return outcome(parity("compare", record("tp=2"), run, "--json", "--bitwise"))

    assert compared(record("tp=2,recompute=true")) == "pass"
    assert compared(record("tp=1")).startswith("determinism 1 model.layers.0")
    unchecked = ("--set", "check.steps=[1]", *inject("lm_head/weight_gradient", "cast,step=3"))
    assert compared(record("tp=2", *unchecked)).startswith("determinism 3")


def test_show_prints_a_traces_curves(parity, record):
    shown = parity("show", record("tp=2"), "--json").json["curves"]
    assert shown == parity("run", "small.toml", "--json").json["cases"][0]["curves"]
    assert parity("show", record("tp=2")).stdout.split()[:5] == [
        "step",
        "loss",
        "grad_norm",
        "val_loss",
        "1",
    ]


def loss_at(step):
    return 2 + 8 / step


@pytest.mark.parametrize(
    ("steps", "loss", "options", "expected"),
    [
        (range(1, 41), lambda t: loss_at(t) * 1.0005, [], "pass"),
        (range(1, 41), lambda t: loss_at(t) * 1.0005, ["--dtype", "fp32"], "loss 1"),
        (range(1, 41), lambda t: loss_at(t) * (1.002 if t == 9 else 1), [], "loss 9"),
        (range(1, 41), lambda t: loss_at(t) * (1.04 if t > 10 else 1), [], "pass"),
        (
            range(1, 41),
            lambda t: loss_at(t) * (1.04 if t > 10 else 1),
            ["--noise", "noise.csv"],
            "loss 11",
        ),
        (range(1, 41), lambda t: loss_at(t) * (1.2 if t > 30 else 1), [], "loss 36"),
        (range(1, 41), lambda t: math.nan if t == 33 else loss_at(t), [], "loss 33"),
        (range(20, 41), loss_at, [], "inconclusive"),
        (range(50, 60), loss_at, [], "error"),
        (range(40), lambda t: loss_at(t + 1), ["--run-first-step", "0"], "pass"),
        (range(1001, 1041), lambda t: loss_at(t - 1000), ["--run-first-step", "1001"], "pass"),
        (range(1, 21), loss_at, [], "inconclusive"),
        (range(1, 21), loss_at, ["--bitwise"], "missing 21"),
        (range(1, 43), lambda t: math.nan if t == 42 else loss_at(t), [], "loss 42"),
    ],
)
def test_two_logs(parity, tmp_path, steps, loss, options, expected):
    def write(name, at, value):
        (tmp_path / name).write_text("step,loss\n" + "".join(f"{t},{value(t):.5f}\n" for t in at))

    write("baseline.csv", range(1, 41), loss_at)
    write("noise.csv", range(1, 41), lambda t: loss_at(t) * 1.001)
    write("run.csv", steps, loss)
    assert outcome(parity("compare", "baseline.csv", "run.csv", "--json", *options)) == expected


def test_two_runs_of_one_file_and_a_late_validation_loss(parity, tmp_path):
    rows = (f"{t},{loss_at(t)},{loss_at(t) + 1e-4},4,{4 if t < 15 else 40}\n" for t in range(1, 16))
    (tmp_path / "both.csv").write_text("step,a,b,val_a,val_b\n" + "".join(rows))
    command = ["compare", "both.csv", "both.csv", "--json", "--column", "loss=a"]
    assert "the baseline itself" in parity(*command).stderr
    command += ["--run-column", "loss=b"]
    assert outcome(parity(*command)) == "pass"
    command += ["--column", "val_loss=val_a", "--run-column", "val_loss=val_b"]
    assert outcome(parity(*command)) == "val_loss 15"


def test_a_skipped_update_is_no_pass_where_only_hashes_were_recorded(parity, record):
    options = ["--set", "check.steps=[1]", "--set", "training.validate_every=0"]
    skipped = record("tp=2", *options)
    broken = skipped.with_name("broken")
    shutil.copytree(skipped, broken)
    with h5py.File(broken / "trace.h5", "r+") as trace:
        strings, pieces = list(trace["strings"].asstr()[:]), trace["pieces"][:]
        for kind in ("weight", "exp_avg", "exp_avg_sq"):
            start, end = (
                (pieces["step"] == 3) & (pieces["kind"] == strings.index(name))
                for name in (f"start_{kind}", kind)
            )
            pieces["hash"][end] = pieces["hash"][start]
        trace["pieces"][:] = pieces
    assert outcome(parity("check", "small.toml", broken, "--json", *options)) == "inconclusive"
    assert outcome(parity("compare", skipped, broken, "--json")).startswith("update 3")


def test_a_log_that_counts_from_zero_needs_the_flag(parity, tmp_path):
    curve = parity("run", "small.toml", "--json").json["cases"][0]["curves"]["loss"]
    (tmp_path / "log.csv").write_text("step,loss\n" + "".join(f"{t - 1},{x}\n" for t, x in curve))
    assert "--first-step 0" in parity("check", "small.toml", "log.csv").stderr
    assert parity("check", "small.toml", "log.csv", "--first-step", "0").status == 0


def test_means_over_an_interval_are_compared_with_such_means(parity, tmp_path):
    options = ["--set", "training.steps=4"]
    curve = dict(parity("run", "small.toml", "--json", *options).json["cases"][0]["curves"]["loss"])
    line = " iteration {}/ 4 | consumed samples: 8 | lm loss: {:.6E} | loss scale: 1.0 |\n"
    for mean, status in ((lambda t: (curve[t - 1] + curve[t]) / 2, 0), (curve.get, 1)):
        (tmp_path / "megatron.log").write_text("".join(line.format(t, mean(t)) for t in (2, 4)))
        assert parity("check", "small.toml", "megatron.log", *options).status == status


@pytest.mark.skipif(not SHARED_LOGS.exists(), reason="the real logs are absent")
@pytest.mark.parametrize(
    ("baseline", "run", "expected"),
    [
        ("megatron_2026.log", "megatron_2026.tfevents", "pass"),
        ("torchtitan_fsdp8.log", "torchtitan_fsdp2_pp4.log", "grad_norm 1"),
    ],
)
def test_real_logs(parity, baseline, run, expected):
    assert (
        outcome(parity("compare", SHARED_LOGS / baseline, SHARED_LOGS / run, "--json")) == expected
    )
