"""parity mutate: what the rules catch, measured."""

import re
import subprocess
import sys
from collections import Counter

import pytest
from conftest import BUILD, ROOT

EFFECTS = {"skip", "repeat", "scale", "cast", "reshape", "reorder", "stale", "offset", "flip"}
MESH = ["--layout", "fsdp=2,tp=2,cp=2,pp=2,microbatches=2", "--set", "data.seq_len=8"]


def effect_of(mutant):
    return re.search(r"effect=(\w+)", mutant["fault"])[1]


@pytest.mark.unsanitized
def test_no_mutant_of_a_four_axis_mesh_is_missed(parity):
    run = parity("mutate", "small.toml", "--json", *MESH)
    mutants = run.json["mutants"]
    assert [mutant["fault"] for mutant in mutants if mutant["outcome"] == "missed"] == []
    assert run.status == 0
    caught = Counter(
        effect_of(m) for m in mutants if (m["outcome"], m["change"]) == ("caught", "beyond")
    )
    assert set(caught) == EFFECTS
    assert caught.total() > 300


def test_outcomes_agree_with_runs_of_the_same_faults(parity, tmp_path):
    run = parity(
        "mutate", "small.toml", "--json", "--site", "*.mlp/*", env={"TMPDIR": str(tmp_path)}
    )
    (unfaulted,) = run.json["cases"]
    by_outcome = {mutant["outcome"]: mutant for mutant in run.json["mutants"]}
    assert {effect_of(mutant) for mutant in run.json["mutants"]} == EFFECTS
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parity-out", "small.toml"]

    def rerun(outcome):
        again = [*unfaulted["command"].split()[1:], "--json"]
        return parity(*again, "--inject", by_outcome[outcome]["fault"]).json["cases"][0]

    assert rerun("caught")["findings"][0] == by_outcome["caught"]["finding"]
    assert rerun("no_effect")["digest"] == unfaulted["digest"]


def test_a_fault_that_hides_in_bf16_but_moves_the_run_is_missed_and_fails_the_command(parity):
    layout = ["--layout", "tp=2,dtype=bf16"]
    run = parity("mutate", "small.toml", *layout, "--site", "*/swiglu")
    assert run.status == 1
    assert re.search(r"missed in tp2-bf16 \(pass\): --inject site=", run.stdout)


def test_a_site_that_matches_nothing_is_refused(parity):
    run = parity("mutate", "small.toml", "--site", "*/all_reduse")
    assert (run.status, "no site of these cases matches" in run.stderr) == (2, True)


@pytest.mark.unsanitized
def test_correct_cases_on_fresh_seeds_raise_no_alarm():
    script = ROOT / "benchmarks/false_alarms.py"
    options = ["--parity", BUILD / "parity", "--layouts", "3"]
    options += ["--first-seed", "20003", "--seeds", "4"]  # none of these trains for 100 steps
    done = subprocess.run(
        [sys.executable, script, *options], capture_output=True, text=True, check=True
    )
    assert done.stdout == "{'bf16 pass': 12, 'fp32 pass': 12}\n"
