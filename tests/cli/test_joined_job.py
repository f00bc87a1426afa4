"""Ranks that another program has started."""

import os
import shutil
import signal
import subprocess

import pytest
from conftest import BUILD, REPORTS
from processes import (
    LONG,
    MESH,
    PARITY,
    STAND_IN,
    cases_in,
    output_of,
    pid_of_rank,
    processes_of,
    require,
    started,
    statuses,
    wait_until,
)

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
TORCHRUN = BUILD / "torch/bin/torchrun"

pytestmark = pytest.mark.usefixtures("parity")


def run(*layouts, binary=PARITY):
    return [binary, "run", "small.toml", *(w for layout in layouts for w in ("--layout", layout))]


def as_torchrun(rank, world):
    return {"RANK": str(rank), "WORLD_SIZE": str(world), "MASTER_ADDR": "127.0.0.1"} | {
        "LOCAL_WORLD_SIZE": str(world)
    }


def as_srun(rank, world):
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_NODES": "1"}
    return step | {"SLURM_PROCID": str(rank), "SLURM_STEP_NUM_TASKS": str(world)}


def as_srun_with_pmi2(rank, world):
    return as_srun(rank, world) | {"PMI_RANK": str(rank), "PMI_SIZE": str(world)}


def as_mpich(rank, world):
    return {"PMI_RANK": str(rank), "PMI_SIZE": str(world), "MPI_LOCALNRANKS": str(world)}


def verdicts(folder):
    return [case["verdict"] for case in cases_in(folder)]


def test_one_mpirun_job_serves_cases_of_every_size_and_transport(tmp_path):
    require(PARITY, "mpi, gloo")
    command = run("tp=2,transport=[mpi,gloo,local]", "fsdp=2,tp=2,transport=[mpi,gloo]")
    with started(tmp_path, ([*MPIRUN, "-n", "4", *command], {})) as running:
        assert statuses(running) == [0]
    assert verdicts(tmp_path) == ["pass"] * 5
    assert output_of(tmp_path).count("verdict: pass") == 1
    assert {path.name for path in (tmp_path / "parity-out").iterdir()} == REPORTS


def test_a_job_goes_on_after_a_mismatch(tmp_path):
    require(PARITY, "mpi")
    command = run("pp=2,microbatches=2,dtype=[fp32,fp64],transport=mpi")
    command += ["--inject", "site=pipeline/send_backward,effect=cast,step=2"]
    with started(tmp_path, ([*MPIRUN, "-n", "2", *command], {})) as running:
        assert statuses(running) == [1]
    assert [case["findings"][0]["step"] for case in cases_in(tmp_path)] == [2, 2]


def test_nccl_finds_its_peers_through_mpi(tmp_path):
    require(STAND_IN, "mpi, gloo, nccl")
    command = run("tp=2,device=cuda,transport=nccl,dtype=[fp32,bf16]", binary=STAND_IN)
    with started(tmp_path, ([*MPIRUN, "-n", "3", *command], {})) as running:
        assert statuses(running) == [0]
    assert verdicts(tmp_path) == ["pass"] * 2


@pytest.mark.parametrize("variables", [as_torchrun, as_srun, as_srun_with_pmi2, as_mpich])
def test_a_launchers_variables_make_a_job(tmp_path, variables):
    require(PARITY, "gloo")
    commands = [(run("tp=2,transport=gloo"), variables(rank, 2)) for rank in range(2)]
    with started(tmp_path, *commands) as running:
        assert statuses(running) == [0, 0]
    assert output_of(tmp_path).count("verdict: pass") == 1


@pytest.mark.parametrize("variables", [as_srun, as_srun_with_pmi2])
def test_two_steps_of_a_slurm_job_do_not_take_each_others_ranks(tmp_path, variables):
    command = [*run("tp=2"), "--timeout", "3"]
    steps = [variables(rank, 2) | {"SLURM_STEP_ID": str(rank)} for rank in range(2)]
    with started(tmp_path, *[(command, step) for step in steps]) as running:
        assert statuses(running) == [2, 2]
    assert "rank 1 of 2" in output_of(tmp_path)


@pytest.mark.unsanitized
def test_an_mpi_that_serves_one_thread_is_refused(tmp_path):
    require(PARITY, "mpi")
    (tmp_path / "single.c").write_text(
        "int PMPI_Init_thread(int*, char***, int, int*);\n"
        "int MPI_Init_thread(int* count, char*** words, int wanted, int* provided) {\n"
        "  return PMPI_Init_thread(count, words, 0, provided);\n"
        "}\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "single.c", "-osingle.so"], cwd=tmp_path, check=True)
    launcher = [*MPIRUN, "-n", "2", "-x", f"LD_PRELOAD={tmp_path}/single.so"]
    with started(tmp_path, ([*launcher, *run("tp=2,transport=mpi")], {})) as running:
        assert statuses(running) == [2]
    assert "use a build with MPI_THREAD_SERIALIZED" in output_of(tmp_path)


@pytest.mark.unsanitized
def test_torchrun_itself(tmp_path):
    require(PARITY, "gloo")
    launcher = [TORCHRUN, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=4"]
    command = [*launcher, "--no-python", *run("fsdp=2,tp=2,transport=gloo")]
    with started(tmp_path, (command, {})) as running:
        assert statuses(running) == [0]
    assert output_of(tmp_path).count("verdict: pass") == 1


def test_a_slurm_batch_script_is_no_job(parity):
    assert parity("run", "small.toml", env={"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}).status == 0


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ("fsdp=4,transport=gloo", "the layout has 4 ranks, and torchrun started 2"),
        ("tp=2,transport=mpi", "torchrun does not start an MPI job"),
        ("tp=3", "does not divide"),
    ],
)
def test_bad_input_is_told_once_and_ends_every_process(tmp_path, layout, words):
    require(PARITY, "mpi, gloo")
    with started(tmp_path, *[(run(layout), as_torchrun(rank, 2)) for rank in range(2)]) as running:
        assert statuses(running) == [2, 2]
    assert output_of(tmp_path).count(words) == 1


@pytest.mark.parametrize(("ranks", "words"), [([0, 2], "rank 1 of 3"), ([1], "rank 0 left no")])
def test_a_process_that_never_comes_is_named(tmp_path, ranks, words):
    command = [*run("tp=2"), "--timeout", "3"]
    with started(tmp_path, *[(command, as_torchrun(rank, 3)) for rank in ranks]) as running:
        assert statuses(running) == [2] * len(ranks)
    assert words in output_of(tmp_path)


@pytest.mark.unsanitized
def test_a_killed_rank_is_in_the_result_before_mpirun_ends_the_rest(tmp_path):
    require(PARITY, "mpi")
    command = [*MPIRUN, "-n", "2", *run("tp=2,transport=mpi,dtype=[fp32,fp64]"), *LONG, "--jobs=1"]
    with started(tmp_path, (command, {})) as running:
        os.kill(pid_of_rank(tmp_path, 1, world=2), signal.SIGKILL)
        assert statuses(running) != [0]
        assert not processes_of(tmp_path)
    first, second = cases_in(tmp_path)
    assert first["reason"].startswith("rank 1 (process")
    assert second["reason"].startswith("it was not run")


@pytest.mark.parametrize(("sent", "words"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "stalled")])
@pytest.mark.unsanitized
def test_the_others_name_a_lost_judge(tmp_path, sent, words):
    require(PARITY, "gloo")
    command = [*run("tp=2,transport=gloo"), *LONG, "--timeout", "5"]
    with started(tmp_path, *[(command, as_torchrun(rank, 2)) for rank in range(2)]) as running:
        os.kill(pid_of_rank(tmp_path, 0, world=2), sent)
        assert statuses(running[1:]) == [2]
    assert f"rank 0, has {words}" in output_of(tmp_path)


def test_the_others_do_not_wait_for_ever_on_a_judge_that_stalls_between_cases(tmp_path):
    command = [*run("tp=2"), *LONG, "--timeout", "3"]
    with started(tmp_path, *[(command, as_torchrun(rank, 2)) for rank in range(2)]) as running:
        wait_until(lambda: "training the reference" in output_of(tmp_path), "it did not start")
        running[0].send_signal(signal.SIGSTOP)
        assert statuses(running[1:]) == [2]


def test_processes_that_each_see_a_card_of_their_own_share_none(tmp_path):
    require(STAND_IN, "nccl")
    command = run("tp=2,device=cuda,transport=nccl", binary=STAND_IN)
    variables = [as_srun(rank, 2) | {"PARITY_STAND_IN_FIRST_CARD": str(rank)} for rank in range(2)]
    with started(tmp_path, *[(command, env) for env in variables]) as running:
        assert statuses(running) == [0, 0]
    assert "shared a card" not in output_of(tmp_path)


def test_several_scenarios_and_a_seed_folder_reach_every_process(parity, tmp_path):
    require(PARITY, "gloo")
    parity("seed", "small.toml", "--set", "seed=5", "--out", "my seed")
    (tmp_path / "stored one.toml").write_text('seed_dir = "my seed"\ntraining.steps = 2\n')
    command = [*run("tp=2,transport=gloo"), "stored one.toml"]
    with started(tmp_path, *[(command, as_torchrun(rank, 2)) for rank in range(2)]) as running:
        assert statuses(running) == [0, 0]
    assert verdicts(tmp_path) == ["pass"] * 2


@pytest.fixture
def two_machines():
    """Network namespaces with the addresses 10.0.0.1 and 10.0.0.2, and a link between them."""
    names = [f"parity-test-{os.getpid()}-{i}" for i in (1, 2)]

    def ip(words, check=True):
        return subprocess.run(["ip", *words.split()], check=check).returncode

    if not shutil.which("ip") or ip(f"netns add {names[0]}", check=False) != 0:
        pytest.skip("this user cannot make network namespaces")
    try:
        ip(f"netns add {names[1]}")
        ip(f"-n {names[0]} link add link0 type veth peer name link0 netns {names[1]}")
        for i, name in enumerate(names, 1):
            ip(f"-n {name} address add 10.0.0.{i}/24 dev link0")
            ip(f"-n {name} link set link0 up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}", check=False)


def test_eight_processes_on_two_machines(tmp_path, two_machines):
    require(PARITY, "gloo")
    commands = [
        (
            [
                "ip",
                "netns",
                "exec",
                two_machines[rank // 4],
                *run(f"{MESH},transport=[local,gloo]"),
            ],
            as_torchrun(rank, 8) | {"MASTER_ADDR": "10.0.0.1", "LOCAL_WORLD_SIZE": "4"},
        )
        for rank in range(8)
    ]
    with started(tmp_path, *commands) as running:
        assert statuses(running) == [0] * 8
    local, gloo = cases_in(tmp_path)
    assert local["digest"] == gloo["digest"]
