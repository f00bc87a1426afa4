"""What a failure tells its reader, from a live run and from its trace alike."""

import pytest
from processes import PARITY, require

GRADIENT = "site=model.layers.1.mlp.up_proj.weight/reduce_scatter,step=1,effect="


@pytest.fixture
def findings(parity):
    def run(layout, *faults, options=()):
        injected = [word for fault in faults for word in ("--inject", fault)]
        run = parity("run", "small.toml", "--json", "--layout", layout, *injected, *options)
        assert run.status == 1, run.stdout
        return run.json["cases"][0]["findings"]

    return run


@pytest.mark.parametrize(
    ("layout", "fault", "patterns"),
    [
        (
            "fsdp=4",
            GRADIENT + "scale,rank=3",
            [
                "1.010 times the reference",
                "only rank 3's shard",
                "only rows 36 to 45",
                "only this weight",
            ],
        ),
        (
            "fsdp=2,dtype=bf16",
            "site=*.weight/reduce_scatter,effect=scale,factor=2",
            ["2.000 times the reference, the FSDP size"],
        ),
        (
            "fsdp=2",
            "site=*.1.*proj.weight/reduce_scatter,effect=scale,factor=0.5",
            ["0.500 times the reference, one over the FSDP size", "only weights of model.layers.1"],
        ),
        ("fsdp=2", GRADIENT + "scale,factor=0", ["zero", "only this weight"]),
        ("tp=1", "site=model.layers.0/add_mlp,effect=cast", ["every value fits bf16"]),
        ("dtype=fp64", "site=model.layers.0/add_mlp,effect=cast", ["every value fits fp32"]),
        ("fsdp=2", GRADIENT + "offset", ["only this weight"]),
    ],
)
def test_the_pattern_is_named_and_no_other(findings, layout, fault, patterns):
    first = findings(layout, fault)[0]
    assert first["patterns"] == patterns
    assert first["message"].endswith(f"({'; '.join(patterns)})")


def test_gradients_with_other_factors_are_two_causes(findings):
    faults = [
        f"site={name}.weight/reduce_scatter,effect=scale,factor={factor},step=1"
        for name, factor in [("lm_head", 2), ("model.embed_tokens", 3)]
    ]
    causes = [one["tensor"] for one in findings("fsdp=2", *faults) if one["follows"] is None]
    assert causes == ["lm_head.weight", "model.embed_tokens.weight"]


def test_the_positions_of_one_rank_are_named(findings):
    fault = "site=model.layers.0/add_mlp,effect=offset,rank=1"
    first = findings("tp=2,sp=true", fault, options=("--set", "data.seq_len=64"))[0]
    assert first["patterns"] == ["only rank 1's shard", "only positions 32 to 63"]


def test_consequences_are_folded_and_another_cause_is_not(findings, parity):
    faults = ["site=model.layers.0/add_mlp,effect=scale", "site=lm_head.weight/adamw,effect=skip"]
    found = findings("tp=1", *faults)
    causes = [(f["check"], f["step"], f["tensor"]) for f in found if f["follows"] is None]
    assert causes == [("activation", 1, "model.layers.0"), ("update", 1, "lm_head.weight")]
    assert len(found) > 20

    text = parity("report", "parity-out").stdout
    assert text.count("more from the same cause") == 2


CROSSED = ["pp=2,microbatches=2", "site=pipeline/warm_up_send,effect=skip"]
PROTOCOL_FAULTS = [
    (*CROSSED, "deadlock", "rank 0 waits for rank 1, which waits for rank 0: rank 0 receives"),
    ("tp=2", "site=*.mlp/all_reduce,effect=reshape,rank=1", "protocol", "shapes differ: rank 0"),
    ("tp=2", "site=*.mlp/all_reduce,effect=reorder,rank=1", "protocol", "out of order"),
    ("tp=2", "site=*.mlp/all_reduce/wait_result,effect=skip", "protocol", "wait is missing"),
    (
        "pp=2,microbatches=2",
        "site=loss/all_reduce_pp,effect=skip,rank=1,step=3",
        "protocol",
        "rank 1 never joined",
    ),
]


@pytest.mark.parametrize(("layout", "fault", "check", "words"), PROTOCOL_FAULTS)
def test_a_protocol_fault_is_found_again_in_the_trace(
    findings, parity, layout, fault, check, words
):
    live = findings(layout, fault)[0]
    assert live["check"] == check
    assert words in live["message"]

    (traces,) = parity("report", "parity-out", "--json").json["cases"]
    again = parity("check", "small.toml", traces["traces"], "--json", "--out", "again")
    assert again.json["cases"][0]["findings"][0] == live


def test_a_deadlock_of_processes_is_the_same_cycle(findings):
    require(PARITY, "gloo")
    assert findings(CROSSED[0] + ",transport=gloo", CROSSED[1]) == findings(*CROSSED)


def test_a_pass_says_what_it_could_not_have_shown(parity):
    sets = [
        "--set",
        "training.steps=1",
        "--set",
        "training.weight_decay=0",
        "--set",
        "model.num_hidden_layers=4",
    ]
    run = parity(
        "run", "small.toml", "--json", "--layout", "pp=2,schedule=LoopedBFS,recompute=true", *sets
    )
    notes = " ".join(run.json["cases"][0]["notes"])
    assert run.status == 0
    for gap in (
        "no step validates",
        "no weight decayed",
        "nothing random",
        "optimizer state",
        "no two microbatches",
    ):
        assert gap in notes
