import io
import shutil

import msgspec
import pytest
import records
from hypothesis import given
from hypothesis import strategies as st

import arena
from arena import Result
from arena.processes import messages

FORMAT_1 = (
    '{"format":1,"problem":"toy","solution":"mine","workload":"large","hardware":"Card","status":"passed",'
    '"reason":"","latency_us":20.0,"floor_us":10.0,"timing":{"calls":128,"quantiles_us":[1.0,2.0,20.0,21.0,22.0],'
    '"wall_us":29.0,"synchronises":false,"noisy":null,"graph_safe":true,"graph_fault":""},"draws":{"count":9,'
    '"detectable_bias":0.5,"frequencies":[["1",4,4.5]]},"failure":null,"kind":"timed","settings":{"width":8},'
    '"path":null,"author":"Zoë","description":"","seed":1,"created":"2026-01-01T00:00:00.000000+00:00",'
    '"versions":{"torch":"2.11"},"solution_digest":"a","workload_digest":"b"}'
).encode()
SAMPLE = msgspec.structs.replace(msgspec.json.decode(FORMAT_1, type=Result), run="one")


def entries():
    (board,) = arena.leaderboard("toy")
    return {entry.solution: entry for entry in board.entries}


@pytest.fixture
def results(submit, workspace):
    for name in "abc":
        submit(name)
    return workspace / "results"


@given(reasons=st.lists(st.text(), min_size=1, max_size=4), share=st.floats(0, 1))
def test_a_file_cut_anywhere_keeps_its_finished_lines(tmp_path_factory, reasons, share):
    folder, written = tmp_path_factory.mktemp("store"), [msgspec.structs.replace(SAMPLE, reason=r) for r in reasons]
    file = records.save(folder, *written)
    assert records.read(folder, "toy") == written
    file.write_bytes(kept := file.read_bytes()[: int(share * file.stat().st_size)])
    found = records.read(folder, "toy")
    assert found == written[: len(found)]
    assert len(found) >= kept.count(b"\n")


def test_solutions_within_noise_share_a_rank(results):
    for name, latency in zip("abc", (20.1, 20.0, 40.0), strict=True):
        records.save_pass(results, name, latency)
    assert {name: entry.rank for name, entry in entries().items()} == {"a": 1, "b": 1, "c": 3}
    assert entries()["c"].score == pytest.approx(0.25)


def test_the_newest_record_wins_and_a_skip_replaces_nothing(results):
    records.save_pass(results, "a", 20.0)
    records.save_pass(results, "a", 40.0)
    records.save(results, records.make("a", status="skipped"))
    assert entries()["a"].results["large"].latency_us == 40.0


@pytest.mark.parametrize(("status", "rank"), [("incorrect", None), ("violation", None), ("timeout", 1)])
def test_a_wrong_answer_stands_until_the_code_changes(results, submit, status, rank):
    records.save(results, records.make("a", "small", status=status))
    submit("a", manifest="problem: toy\nauthor: Another\n")
    records.save_pass(results, "a", 20.0)
    assert (entries()["a"].rank, entries()["a"].results["large"].latency_us) == (rank, 20.0)
    submit("a", "# mended\n")
    records.save_pass(results, "a", 20.0)
    assert entries()["a"].rank == 1


@pytest.mark.parametrize("changed", ["solutions/a/run.py", "reference/toy.py"])
def test_a_change_makes_results_stale_but_line_endings_do_not(results, workspace, changed):
    records.save_pass(results, "a", 20.0)
    file = workspace / changed
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert entries()["a"].rank == 1
    file.write_text("# changed\n")
    assert (entries()["a"].rank, entries()["a"].stale) == (None, ["large", "small"])


def test_a_removed_solution_shows_as_stale(results, workspace):
    records.save_pass(results, "a", 20.0)
    shutil.rmtree(workspace / "solutions/a")
    assert entries()["a"].stale


def test_extra_workloads_and_other_hardware_decide_no_rank(results):
    records.save_pass(results, "a", 20.0)
    records.save(results, records.make("a", "odd", status="incorrect"))
    assert entries()["a"].rank == 1
    records.save_pass(results, "b", 1.0, hardware="Other")
    assert [[entry.solution for entry in board.entries] for board in arena.leaderboard("toy")] == [["a"], ["b"]]


REPLIES = st.builds(
    messages.Called,
    outputs=st.dictionaries(st.text(), st.binary()),
    fingerprints=st.dictionaries(st.integers(0, 99), st.integers(0, 1 << 62)),
    times_us=st.lists(st.floats(0.1, 1e9)),
    seconds_a_call=st.floats(1e-9, 1e3),
    interpreted=st.booleans(),
)


@given(REPLIES)
def test_a_reply_survives_the_channel_unless_it_is_too_long(reply):
    data = messages.encode(reply)
    assert messages.decode(io.BytesIO(data).read, messages.Reply, len(data)) == reply
    with pytest.raises(ValueError, match="past the limit"):
        messages.decode(io.BytesIO(data).read, messages.Reply, len(data) - 9)


@given(REPLIES, st.data())
def test_a_damaged_reply_is_plain_data_or_refused(reply, draws):
    data = bytearray(messages.encode(reply))
    data[draws.draw(st.integers(0, len(data) - 1))] = draws.draw(st.integers(0, 255))
    try:
        decoded = messages.decode(io.BytesIO(data).read, messages.Reply, 1 << 20)
    except ValueError:
        return
    assert isinstance(decoded, messages.Called)
