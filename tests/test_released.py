"""Each folder of released/ is a workspace that the commit of its name wrote. It must open whole in every later one."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
import records

import arena

RELEASED = Path(__file__).with_name("released")
MIGRATED = {"workload_digest"}


@pytest.fixture
def open_release(tmp_path, monkeypatch):
    def copy(commit):
        monkeypatch.chdir(root := shutil.copytree(RELEASED / commit, tmp_path / commit))
        return root

    return copy


@pytest.fixture
def released(open_release):
    return open_release("90f58fd")


def holds(new, old):
    return all(holds(new[key], value) for key, value in old.items()) if isinstance(old, dict) else new == old


@pytest.mark.parametrize(
    ("commit", "problem"), [("90f58fd", "scaled"), ("90f58fd", "top_k_sampling"), ("991ae1f", "toy")]
)
def test_every_field_of_a_record_survives(open_release, commit, problem):
    root = open_release(commit)
    lines = [line for file in sorted(root.glob(f"results/cpu/{problem}/*")) for line in file.read_text().splitlines()]
    stored = [{key: value for key, value in json.loads(line).items() if key not in MIGRATED} for line in lines]
    opened = json.loads(msgspec.json.encode(records.read(root / "results", problem)))
    assert all(holds(new, old) for new, old in zip(opened, stored, strict=True))


def test_results_of_an_earlier_method_stay_ranked_marked_and_loadable(released, cli):
    ((entry,),) = [board.entries for board in arena.leaderboard("toy")]
    assert (entry.rank, entry.stale, entry.earlier_method) == (1, [], ["large", "small"])
    assert f"{entry.latency_us('large'):.1f}^" in cli("leaderboard --problem toy").out
    assert (cli("stale --problem toy").code, cli("report").code) == (0, 0)
    assert "solutions/local" in arena.load("toy", device="cpu").__code__.co_filename
    assert arena.leaderboard("scaled")[0].entries[0].unranked == "incorrect on wrong"


@pytest.mark.parametrize(
    ("commit", "file", "text"),
    [
        ("90f58fd", "solutions/local/helper.py", "# changed"),
        ("90f58fd", "solutions/local/helper.py", None),
        ("90f58fd", "solutions/local/added.py", ""),
        ("90f58fd", "reference/toy.py", "def run(x):\n    return x\n"),
        ("991ae1f", "solutions/local/used.json", "0"),
        ("991ae1f", "solutions/local/added.py", ""),
    ],
)
def test_a_changed_added_or_removed_file_makes_them_stale(open_release, commit, file, text):
    root = open_release(commit)
    assert arena.load("toy", device="cpu")
    (root / file).unlink() if text is None else (root / file).write_text(text)
    with pytest.raises(arena.UsageError, match="no ranked solution"):
        arena.load("toy", device="cpu")


def test_its_definition_recording_and_solution_get_the_same_verdicts(released, cli):
    before = {record.workload: record.status for record in records.read(released / "results", "scaled")}
    results = arena.run("scaled", solutions=["mine"], extra=True, resume=True, device="cpu")
    assert {result.workload: result.status for result in results} == before
    assert [result.workload for result in results if result.timing and result.timing.repeated_inputs] == [
        "recorded-000"
    ]
    assert cli("stale --problem scaled --json").json == {"stale": [], "earlier_method": []}


def test_a_solution_with_the_released_launcher_still_runs(released, device):
    results = arena.check("scaled", solutions=["own_launcher"], device=device)
    assert {result.status for result in results} == {"passed" if device == "cuda" else "skipped"}
