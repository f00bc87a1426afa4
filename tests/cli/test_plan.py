"""parity plan: the engine on shapes alone."""

import pytest

# Thin ends, so that the stages cost alike.
EVEN = [
    "model.vocab_size=2",
    "model.hidden_size=512",
    "model.num_hidden_layers=8",
    "data.global_batch=8",
]


@pytest.fixture
def plan(parity):
    def run(layout, *options, sets=()):
        settings = [word for setting in sets for word in ("--set", setting)]
        return parity("plan", "small.toml", "--json", "--layout", layout, *settings, *options)

    return run


@pytest.mark.parametrize(
    ("schedule", "bubble"), [("GPipe", 3 / 11), ("1F1B", 3 / 11), ("Interleaved1F1B", 3 / 19)]
)
def test_the_bubble_is_the_textbooks(plan, schedule, bubble):
    (case,) = plan(f"pp=4,microbatches=8,schedule={schedule}", sets=EVEN).json["cases"]
    assert (case["verdict"], case["evidence"]) == ("pass", "shapes")
    assert [rank["bubble"] for rank in case["ranks"]] == pytest.approx([bubble] * 4, abs=0.002)
    for actions in case["timeline"]:
        assert sum(end - start for _, start, end in actions) == pytest.approx(1 - bubble, abs=0.002)


def test_traffic_is_that_of_the_ring_algorithms(plan):
    tokens, hidden, layers = 4 * 9, 32, 2
    tp = plan("tp=2").json["cases"][0]["ranks"][0]["sent_bytes"]["tp"]
    sums = 4 * layers + 2  # with the embedding's and the head's
    assert tp == 4 * tokens * (sums * hidden + 3) + 8

    pp = plan("pp=2,microbatches=2,dtype=bf16").json["cases"][0]["ranks"]
    assert [rank["sent_bytes"] for rank in pp] == [{"pp": 2 * tokens * hidden + 2 * 8}] * 2


def test_1f1b_needs_less_memory_than_gpipe_and_most_on_its_first_stage(plan):
    def peaks(schedule):
        run = plan(f"pp=4,microbatches=8,schedule={schedule}", sets=EVEN)
        return [rank["peak_bytes"] for rank in run.json["cases"][0]["ranks"]]

    assert peaks("1F1B") == sorted(set(peaks("1F1B")), reverse=True)
    assert min(peaks("GPipe")) > max(peaks("1F1B"))


@pytest.mark.parametrize(
    ("preset", "weights"),
    [
        ("llama3-8b", 8_030_261_248),
        ("llama3-70b", 70_553_706_496),
        ("llama3-405b", 405_853_388_800),
    ],
)
def test_a_preset_has_its_models_weights_and_needs_no_seed(parity, tmp_path, preset, weights):
    (tmp_path / "large.toml").write_text(f'model.preset = "{preset}"\ndata.global_batch = 2')
    run = parity("plan", "large.toml", "--json", "--layout", "dp=2")
    assert run.json["cases"][0]["ranks"][0]["sent_bytes"] == {"dp_cp": 4 * weights + 2 * 8}
    assert "needs about" in parity("run", "large.toml").stderr


def test_a_users_schedule_is_planned_or_refused_at_its_cell(plan, tmp_path):
    (tmp_path / "own.csv").write_text("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n")
    timeline = plan("schedule=own.csv").json["cases"][0]["timeline"]
    assert [action for action, _, _ in timeline[1]] == ["1F0", "1B0", "1F1", "1B1"]

    (tmp_path / "own.csv").write_text("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n")
    run = plan("schedule=own.csv")
    assert run.status == 2
    assert "0B0 waits for 1B0 in row 2, cell 3, but that row is stuck at 1F1" in run.stderr


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("K01", "protocol", "dtypes differ"),
        ("K06", "protocol", "out of order"),
        ("K26", "protocol", "an event wait is missing"),
        ("site=pipeline/warm_up_send,effect=skip", "deadlock", "which waits for rank"),
        ("site=loss/all_reduce_pp,effect=skip,rank=0", "protocol", "rank 0 never joined it"),
        ("site=pipeline/*_forward,effect=cast", "dtype", "asks for fp32"),
    ],
)
def test_a_fault_of_the_protocol_is_found_without_values(plan, fault, check, words):
    run = plan("fsdp=2,pp=2,microbatches=2", "--inject", fault)
    first = run.json["cases"][0]["findings"][0]
    assert (run.status, first["check"]) == (1, check)
    assert words in first["message"]


@pytest.mark.parametrize("suite", ["llava_pipeline", "eagle_context", "context_parallel", "resume"])
def test_every_family_and_feature_can_be_planned(parity, suite):
    run = parity("plan", suite)
    assert run.status == 0
    assert "peak memory" in run.stdout
