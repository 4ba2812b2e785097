"""released/ is a workspace that commit 90f58fd wrote and judged. It must open whole in every later release."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

import arena
from arena import store


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    root = shutil.copytree(Path(__file__).with_name("released"), tmp_path / "released")
    monkeypatch.chdir(root)
    return root


def holds(new, old):
    return all(holds(new[key], value) for key, value in old.items()) if isinstance(old, dict) else new == old


@pytest.mark.parametrize("problem", ["scaled", "top_k_sampling"])
def test_every_field_of_a_record_survives(released, problem):
    (file,) = released.glob(f"results/cpu/{problem}/*.jsonl")
    opened = json.loads(msgspec.json.encode(store.read(released / "results", problem)))
    assert all(holds(new, json.loads(old)) for new, old in zip(opened, file.read_text().splitlines(), strict=True))


def test_its_records_are_shown_as_stale(cli):
    ((entry,),) = [board.entries for board in arena.leaderboard("scaled")]
    assert (entry.stale, entry.changes) == (list(entry.results), ["the judge's method"])
    assert entry.results["r4"].latency_us > 0
    assert (cli("stale --problem scaled").code, cli("report").code) == (1, 0)


def test_its_definition_recording_and_solution_get_the_same_verdicts(released, cli):
    before = {record.workload: record.status for record in store.read(released / "results", "scaled")}
    results = arena.run("scaled", solutions=["mine"], extra=True, resume=True, device="cpu")
    assert {result.workload: result.status for result in results} == before
    assert [result.workload for result in results if result.timing and result.timing.repeated_inputs] == [
        "recorded-000"
    ]
    assert cli("stale --problem scaled").code == 0


def test_a_solution_with_the_released_launcher_still_runs(device):
    results = arena.check("scaled", solutions=["own_launcher"], device=device)
    assert {result.status for result in results} == {"passed" if device == "cuda" else "skipped"}
