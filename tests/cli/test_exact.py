"""exact = true: one digest in every layout, on every device and transport."""

import json
import math
import sys
from pathlib import Path

import pytest
from processes import PARITY, STAND_IN, require
from safetensors.numpy import load_file, save_file

MESH = "fsdp=2,tp=2,cp=2,pp=2,microbatches=2,tp_overlap=true"
EXACT = ["--set", "defaults.exact=true", "--set", "data.seq_len=8"]
LAST_BIT = "site=model.layers.1.mlp.up_proj.weight/adamw,effect=flip,bit=0"


def digests(run):
    assert {case["verdict"] for case in run.json["cases"]} == {"pass"}, run.stdout[:2000]
    return sorted({(case["layout"]["dtype"], case["digest"]) for case in run.json["cases"]})


@pytest.mark.unsanitized
def test_the_suite_has_one_digest_for_each_dtype(parity):
    run = parity("run", "exact", "--json")
    assert [dtype for dtype, _ in digests(run)] == ["bf16", "fp32"]
    layouts = [case["layout"] for case in run.json["cases"] if case["layout"]["dtype"] == "fp32"]
    ranks = {math.prod(one[axis] for axis in ("pp", "dp", "fsdp", "cp", "tp")) for one in layouts}
    assert len(layouts) >= 40
    assert (min(ranks), max(ranks)) == (1, 32)
    assert len({one["schedule"] for one in layouts}) == 7


def test_the_same_layouts_differ_without_it(parity):
    run = parity("run", "small.toml", "--json", "--layout", "tp=[1,2]")
    assert len(digests(run)) == 2


@pytest.mark.parametrize(
    ("binary", "family", "layout"),
    [
        (PARITY, "llama", "fsdp=2,tp=2,cp=2,transport=mpi"),
        (PARITY, "llama", "fsdp=2,tp=2,cp=2,tp_overlap=true,transport=gloo"),
        (STAND_IN, "llama", "fsdp=2,tp=2,cp=2,cp_method=all_gather,device=cuda,transport=nccl"),
        (STAND_IN, "llava", f"{MESH},device=cuda"),
        (STAND_IN, "eagle", "fsdp=2,tp=2,cp=2,sp=true,device=cuda"),
    ],
    ids=["mpi", "gloo", "nccl", "llava", "eagle"],
)
@pytest.mark.unsanitized
def test_other_devices_and_transports_give_the_same_bits(parity, tmp_path, binary, family, layout):
    require(binary, *layout.split("transport=")[1:])
    sets = [f"model.family={family}", "model.attention_dropout=0.1", "defaults.dtype=[fp32,bf16]"]
    if family == "llava":
        sets += ["model.image_size=8", "model.hidden_size=64"]
    options = [*EXACT, *(word for key in sets for word in ("--set", key))]
    options += ["--layout", "tp=1", "--layout", layout]
    env = {"TMPDIR": str(tmp_path)}
    run = parity("run", "small.toml", "--json", *options, binary=binary, env=env)
    assert len(digests(run)) == 2


@pytest.mark.unsanitized
@pytest.mark.skipif("avx512f" not in Path("/proc/cpuinfo").read_text(), reason="no AVX-512 here")
def test_a_processor_without_avx512_gives_the_same_bits(parity):
    options = ["run", "small.toml", "--json", *EXACT, "--layout", "tp=2,dtype=[fp32,bf16]"]
    narrow = parity(*options, under=("qemu-x86_64", "-cpu", "Haswell"))
    assert digests(narrow) == digests(parity(*options))


@pytest.mark.parametrize("step", [1, 4])
def test_a_weights_last_bit_is_located_at_checked_and_unchecked_steps(parity, tmp_path, step):
    options = ["--json", "--set", "training.steps=6", "--inject", f"{LAST_BIT},step={step},rank=1"]
    options += ["--set", "check.steps=[1,2,6]"]
    assert parity("run", "small.toml", *options).status == 0
    (case,) = parity("run", "small.toml", *options, *EXACT).json["cases"]
    (finding,) = case["findings"]
    assert (finding["check"], finding["step"], finding["kind"]) == ("determinism", step, "weight")
    assert finding["tensor"] == "model.layers.1.mlp.up_proj.weight"
    assert [path.name for path in (tmp_path / case["traces"]).iterdir()] == ["trace.h5"]


def test_exact_cases_are_still_judged_against_the_reference(parity):
    fault = "site=lm_head/weight_gradient,effect=scale"
    run = parity("run", "small.toml", "--json", *EXACT, "--layout", "tp=1", "--inject", fault)
    assert run.json["cases"][0]["findings"][0]["check"] == "gradient"


def test_a_nan_in_one_term_shows(parity):
    fault = "site=model.layers.1.mlp.down_proj/forward,effect=scale,factor=1e308,rank=1,step=2"
    run = parity("run", "small.toml", "--json", *EXACT, "--inject", fault)
    assert "NaN or infinite" in run.json["cases"][0]["findings"][0]["message"]


@pytest.mark.parametrize(
    ("layout", "sets", "words"),
    [
        ("tp=4", [], "intermediate_size = 46 in chunks of 23, and tp = 4 splits one"),
        ("cp=3", ["data.seq_len=48"], "chunks of 6, and cp = 3 splits one"),
        ("tp=1", ["data.exact_chunk=3"], "does not divide a row's 8 positions"),
        ("resume_at=1,resume_as={exact=false}", [], "changes exact"),
    ],
)
def test_what_cannot_be_exact_is_refused(parity, layout, sets, words):
    options = [word for key in sets for word in ("--set", key)]
    run = parity("run", "small.toml", *EXACT, *options, "--layout", layout)
    assert (run.status, words in run.stderr) == (2, True), run.stderr


def test_a_smaller_chunk_lets_another_cp_through(parity):
    sets = ["--set", "data.seq_len=48", "--set", "data.exact_chunk=2"]
    assert (
        len(digests(parity("run", "small.toml", "--json", *EXACT, *sets, "--layout", "cp=[1,3]")))
        == 1
    )


def test_a_plan_and_a_kept_trace_may_carry_limbs(parity):
    assert parity("plan", "small.toml", *EXACT, "--layout", MESH).status == 0
    run = parity("run", "small.toml", "--json", "--keep-traces", *EXACT)
    traces = run.json["cases"][0]["traces"]
    checked = parity("check", "small.toml", traces, *EXACT, "--out", "checked")
    assert (checked.status, "its bits were not compared" in checked.stdout) == (0, True)


def test_the_terminal_shows_the_digest(parity, tmp_path):
    run = parity("run", "small.toml", *EXACT, "--out", "out")
    (case,) = json.loads((tmp_path / "out/result.json").read_text())["cases"]
    assert case["digest"] in run.stdout


def test_shards_from_machines_that_disagree_do_not_merge_into_a_pass(parity, tmp_path):
    run = ["run", "small.toml", *EXACT, "--layout", "tp=[1,2],dtype=[fp32,bf16]"]
    for shard in "123":
        assert parity(*run, "--shard", f"{shard}/3", "--out", shard).status == 0
    assert parity("report", *"123").status == 0
    result = json.loads((tmp_path / "1/result.json").read_text())
    result["cases"][0]["digest"] = "0" * 16
    (tmp_path / "1/result.json").write_text(json.dumps(result))
    merged = parity("report", *"123", "--json")
    failed = [case for case in merged.json["cases"] if case["verdict"] == "fail"]
    assert [case["findings"][0]["check"] for case in failed] == ["determinism"]


def seed_with_embeddings(parity, tmp_path, change):
    """Writes a seed folder, changes its embedding table, and gives the options that use it."""
    assert parity("seed", "small.toml", *EXACT, "--out", "seed").status == 0
    path = tmp_path / "seed/model.safetensors"
    weights = load_file(path)
    table = weights["model.embed_tokens.weight"]
    table[:] = change(table)
    save_file(weights, path)
    return [*EXACT, "--set", "seed_dir=seed", "--json"]


@pytest.mark.parametrize(("binary", "device"), [(PARITY, "cpu"), (STAND_IN, "cuda")])
@pytest.mark.unsanitized
def test_a_pruned_table_with_negative_zeros_has_one_digest(parity, tmp_path, binary, device):
    require(binary)
    options = seed_with_embeddings(parity, tmp_path, lambda table: table * (table > -0.01))
    layouts = f"tp=[1,2],dtype=[fp32,bf16],device={device}"
    run = parity("run", "small.toml", *options, "--layout", layouts, binary=binary)
    assert len(digests(run)) == 2


def test_a_gradient_norm_past_the_limbs_is_no_alarm(parity, tmp_path):
    options = seed_with_embeddings(parity, tmp_path, lambda table: table * 1e-6)
    run = parity("run", "small.toml", *options, "--layout", "tp=[1,2],fsdp=[1,2],dtype=fp64")
    assert run.json["verdict"] == "inconclusive"
    assert any("too large for exact sums" in (case["reason"] or "") for case in run.json["cases"])


@pytest.mark.unsanitized
@pytest.mark.parametrize(("told", "status"), [("{exact}", 0), ("false", 1)])
def test_a_trainer_that_is_called_exact_is_held_to_its_own_run_on_one_rank(
    parity, tmp_path, told, status
):
    borrowed = [sys.executable, str(Path(__file__).with_name("borrowed_trainer.py")), str(PARITY)]
    command = [*borrowed, "small.toml", "--layout", f"microbatches={{microbatches}},exact={told}"]
    text = (tmp_path / "small.toml").read_text()
    (tmp_path / "own.toml").write_text(f"{text}\n[trainer]\ncommand = {json.dumps(command)}\n")
    run = parity("run", "own.toml", "--layout", "microbatches=2,exact=true")
    assert (run.status, "exact run on one rank" in run.stdout) == (status, True), run.stdout


def test_a_trainer_that_breaks_down_on_one_rank_keeps_its_last_words(parity, tmp_path):
    (case,) = parity("run", "small.toml", "--json").json["cases"]
    log = "".join(f"{step},{loss!r}\n" for step, loss in case["curves"]["loss"])
    (tmp_path / "loss.csv").write_text(f"step,loss\n{log}")
    script = "test $0 = 2 && exec cat loss.csv; echo out of memory >&2; exit 1"
    command = json.dumps(["sh", "-c", script, "{microbatches}"])
    text = (tmp_path / "small.toml").read_text()
    (tmp_path / "own.toml").write_text(f'{text}\n[trainer]\ncommand = {command}\nlog = "stdout"\n')
    run = parity("run", "own.toml", "--json", "--layout", "microbatches=2,exact=true")
    (case,) = run.json["cases"]
    assert case["reason"].startswith("the exact run on one rank")
    assert "out of memory" in case["output"]
