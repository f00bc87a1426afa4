"""Results to draw: made-up figures in every field that the page reads."""

import math
from typing import Any

Json = dict[str, Any]

BLOCKS = ["model.embed_tokens", "model.layers.0", "model.layers.1", "model.norm", "lm_head"]
LAYOUT = {"pp": 2, "dp": 1, "fsdp": 2, "cp": 1, "tp": 2, "schedule": "1F1B", "dtype": "fp32"}
TIMELINE = [
    [["0F0", 0, 0.1], ["0F1", 0.1, 0.2], ["0B0", 0.4, 0.6], ["0I1", 0.8, 0.9], ["0W1", 0.9, 1]],
    [["1F0", 0.1, 0.2], ["1B0", 0.2, 0.4], ["1F1", 0.4, 0.5], ["1B1", 0.5, 0.8]],
]


def finding(message: str, **changes: Any) -> Json:
    return {
        "check": "gradient",
        "step": 2,
        "tensor": "model.layers.1.mlp.up_proj.weight",
        "kind": "gradient",
        "site": None,
        "rule": "tensor",
        "error": 0.005,
        "limit": 2e-5,
        "ranks": [1],
        "message": message,
        "patterns": [],
        "follows": None,
    } | changes


def curves(steps: int, offset: float, phase: float = 0) -> Json:
    def curve(scale: float, every: int) -> list[list[float]]:
        return [
            [step, scale * (1 + 6 / math.sqrt(step)) * (1 + offset * math.sin(step + phase))]
            for step in range(every, steps + 1, every)
        ]

    return {"loss": curve(1, 1), "grad_norm": curve(0.25, 1), "val_loss": curve(1.1, 5)}


def case(name: str, steps: int = 10, **changes: Any) -> Json:
    reference = curves(steps, 0)
    margin = {"check": "update", "step": 2, "tensor": "lm_head.weight", "kind": "weight"}
    agreement = {"dtypes": ["fp32"], "checked": 96, "wrong_dtype": 0, "wrong_shape": 0}
    return {
        "name": name,
        "layout": LAYOUT,
        "verdict": "pass",
        "reason": None,
        "output": None,
        "evidence": "tensors",
        "checked_steps": [1, 2, steps],
        "curves": curves(steps, 1e-7),
        "reference_curves": reference,
        "limits": {key: [[step, 1e-6] for step, _ in curve] for key, curve in reference.items()},
        "digest": "8b2af5b850ed032d",
        "findings": [],
        "findings_omitted": 0,
        "margins": [margin | {"rule": "optimizer", "error": 1e-8, "limit": 4e-8, "share": 0.25}],
        "notes": [],
        "traces": None,
        "seconds": 1.5,
        "seed": 42,
        "command": "parity run small.toml --layout pp=2,fsdp=2,tp=2",
        "shares": {
            "blocks": BLOCKS,
            "steps": [1, 2, steps],
            "values": [[0.004, 0.05 * (1 + i), 0.25] for i in range(len(BLOCKS))],
        },
        "agreement": [{"kind": kind} | agreement for kind in ("activation", "gradient", "call")],
        "timeline": TIMELINE,
        "ranks": None,
    } | changes


def failing_case(name: str, **changes: Any) -> Json:
    findings = [
        finding("the gradient is 2.000 times the reference", patterns=["only norm weights"]),
        finding("the norm is off", check="grad_norm", ranks=[], follows=0),
        finding("the loss is off", check="loss", step=3, ranks=[], follows=1),
        finding("a second cause", step=10),
    ]
    return case(name, verdict="fail", findings=findings, curves=curves(10, 1e-3)) | changes


def result(cases: list[Json], verdict: str = "pass", **changes: Any) -> Json:
    machine = {"host": "node7", "system": "Linux 6.1", "processor": "x86_64", "cores": 2}
    return {
        "format": 1,
        "version": "0.1.0",
        "command": "run",
        "verdict": verdict,
        "finished": True,
        "reason": None,
        "baseline": None,
        "environment": {"commit": "7313097", "machine": machine, "libraries": {"Eigen": "3.4.0"}},
        "scenarios": [{"path": "small.toml", "seed": 42, "hash": "5d1e0c3a9b7f2e46"}],
        "shard": None,
        "pending": [],
        "cases": cases,
    } | changes


def plan(ranks: int, stages: int = 16) -> Json:
    def figures(rank: int) -> Json:
        stage = rank * stages // ranks
        sent = {"tp": 4e10, "fsdp": 1.2e10} | ({"pp": 5e8} if stage < stages - 1 else {})
        return {"rank": rank, "bubble": 0.484, "peak_bytes": 6e10 - 2e9 * stage, "sent_bytes": sent}

    nothing: Json = {"loss": [], "grad_norm": [], "val_loss": []}
    one = case("fsdp128-tp8-pp16", evidence="shapes", ranks=[figures(r) for r in range(ranks)])
    one |= dict.fromkeys(("curves", "reference_curves", "limits"), nothing)
    one |= {"shares": None, "margins": [], "checked_steps": [], "digest": None}
    return result([one], command="plan")


def mutate(count: int) -> Json:
    """The last mutant is missed."""

    def mutant(index: int) -> Json:
        outcome = ("caught", "caught", "no_effect", "caught", "round_off")[index % 5]
        outcome = "missed" if index == count - 1 else outcome
        effect = ("skip", "scale", "cast", "stale")[index % 4]
        return {
            "fault": f"site=model.layers.{index}.mlp/all_reduce,effect={effect}",
            "outcome": outcome,
            "change": {"no_effect": "none", "round_off": "round_off"}.get(outcome, "beyond"),
            "case": "tp2",
            "verdict": "fail" if outcome == "caught" else "pass",
            "finding": finding(f"layer {index} differs") if outcome == "caught" else None,
        }

    mutants = [mutant(index) for index in range(count)]
    return result([case("tp2")], "fail", command="mutate", mutants=mutants, reason="1 was missed")


def shrunk() -> Json:
    layout = LAYOUT | {"pp": 1, "fsdp": 1}
    cases = [failing_case("fsdp2-tp2-pp2"), failing_case("tp2", layout=layout, timeline=None)]
    minimal = {"layout": layout, "scenario": "out/minimal.toml", "steps": 2, "layers": 1}
    minimal |= {"needs": ["tp = 2"], "runs": 9}
    return result(cases, "fail", command="bisect", minimal=minimal)


def bisected() -> Json:
    commits = [
        {"commit": digit * 40, "subject": subject, "outcome": outcome, "reason": reason}
        for digit, subject, outcome, reason in [
            ("a", "Overlap the gather", "bad", None),
            ("b", "Rename the mesh", "skipped", "it does not build"),
            ("c", "Fuse the norm", "good", None),
            ("d", "Average the gradients", "bad", None),
        ]
    ]
    cases = [failing_case("tp2")]
    return result(cases, "fail", command="bisect", commit="d" * 40, commits=commits, candidates=[])
