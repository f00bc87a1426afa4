"""Ranks that parity run starts itself."""

import json
import os
import signal

import pytest
from conftest import BUILD
from processes import (
    LONG,
    MESH,
    PARITY,
    STAND_IN,
    cases_in,
    pid_of_rank,
    processes_of,
    require,
    started,
    statuses,
    wait_until,
)


@pytest.fixture(params=["mpi", "gloo", "nccl"])
def run_over(request, parity):
    """Gives the command that runs a layout over each transport in turn."""
    transport = request.param
    binary, device = (STAND_IN, "cuda") if transport == "nccl" else (PARITY, "cpu")
    require(binary, transport)

    def command(layout, *options):
        keys = f"{layout},device={device},transport={transport}"
        return [binary, "run", "small.toml", "--layout", keys, *options], {}

    return command


@pytest.mark.parametrize(
    ("transport", "binary"),
    [("mpi", PARITY), ("gloo", PARITY), ("gloo", BUILD / "only_gloo/parity")],
    ids=["mpi", "gloo", "gloo_without_mpi"],
)
def test_eight_processes_give_the_bits_of_local_ranks(parity, tmp_path, transport, binary):
    require(binary, transport)
    layout = f"{MESH},dtype=[fp32,bf16],transport=[local,{transport}]"
    run = parity("run", "small.toml", "--json", "--keep-traces", "--layout", layout, binary=binary)
    assert run.status == 0, run.stdout
    cases = run.json["cases"]
    assert len({(case["layout"]["dtype"], case["digest"]) for case in cases}) == 2
    kept = sorted(path.name for path in (tmp_path / cases[-1]["traces"]).iterdir())
    assert kept == [f"rank{rank}.h5" for rank in range(8)]


@pytest.mark.parametrize(
    ("layout", "fault", "check", "step", "ranks"),
    [
        ("pp=4,microbatches=4", "pipeline/warm_up_send,effect=cast,rank=0", "protocol", 0, [0, 1]),
        ("pp=2,microbatches=2", "pipeline/warm_up_send,effect=skip", "deadlock", 0, [0, 1]),
        ("tp=2", "grad_norm/all_reduce_tp,effect=skip,rank=1,step=1", "protocol", 1, [0, 1]),
        ("tp=2", "grad_norm/all_reduce_tp,effect=skip,rank=1,step=3", "protocol", 3, [1]),
        ("tp=2", "*.1.mlp/all_reduce/wait_result,effect=skip,rank=1", "protocol", 1, [1]),
        ("fsdp=2", "lm_head.weight/reduce_scatter,effect=scale,rank=1", "gradient", 1, [1]),
    ],
    ids=["dtype", "no_send", "order", "last_call", "race", "value"],
)
def test_a_fault_is_a_finding_and_no_hang(run_over, tmp_path, layout, fault, check, step, ranks):
    options = ("--inject", f"site={fault}", "--set", "model.num_hidden_layers=4")
    with started(tmp_path, run_over(layout, *options)) as running:
        assert statuses(running) == [1]
    finding = cases_in(tmp_path)[0]["findings"][0]
    assert (finding["check"], finding["step"], finding["ranks"]) == (check, step, ranks)


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (signal.SIGKILL, "died"),
        pytest.param(signal.SIGSTOP, "stalled", marks=pytest.mark.unsanitized),
    ],
    ids=["kill", "stop"],
)
def test_a_lost_rank_is_named_and_nothing_is_left(run_over, tmp_path, sent, words):
    with started(tmp_path, run_over(MESH, *LONG, "--timeout", "10")) as running:
        pid = pid_of_rank(tmp_path, 2, world=8)
        os.kill(pid, sent)
        assert statuses(running) == [2]
        assert not processes_of(tmp_path)
    (case,) = cases_in(tmp_path)
    assert case["verdict"] == "error"
    assert case["reason"].startswith(f"rank 2 (process {pid} on {os.uname().nodename}) {words}")


@pytest.mark.unsanitized
def test_the_ranks_end_when_parity_is_killed(run_over, tmp_path):
    with started(tmp_path, run_over("tp=2", *LONG)) as running:
        pid_of_rank(tmp_path, 0, world=2)
        running[0].kill()
        wait_until(lambda: not processes_of(tmp_path), "ranks were left behind")
    result = json.loads((tmp_path / "parity-out/result.json").read_text())
    assert (result["verdict"], result["finished"]) == ("error", False)


def test_a_launcher_that_fails_is_the_cases_error(parity):
    require(PARITY, "mpi")
    run = parity(
        "run", "small.toml", "--json", "--layout", "tp=2,transport=mpi", env={"OMPI_MCA_plm": "no"}
    )
    assert run.status == 2
    assert "the ranks did not start: mpiexec exited" in run.json["cases"][0]["reason"]
