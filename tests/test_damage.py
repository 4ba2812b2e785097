"""A bad record harms only itself, nothing is deleted to get there, and an entry is replaced whole or not at all."""

import contextlib
import itertools
import json
import os
import sys

import msgspec
import pytest
import records
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import arena
from arena import UsageError
from arena.boards import store
from arena.outcomes.result import Draws, Frequency, Work
from arena.serve import entries
from arena.serve.database import Submission
from arena.workspace import staleness

BAD_LINES = {
    "conflict": b"<<<<<<< HEAD",
    "newer": b'{"format":2}',
    "binary": b"\xff\x00\xfe",
    "torn": b'{"format":1,"problem":"to',
    "deep": b'{"format":1,"x":' + b"[" * 100_000,
}


def the_entry():
    return arena.leaderboard("toy")[0].entries[0]


@pytest.mark.parametrize("kind", BAD_LINES)
def test_a_bad_line_is_named_once_and_kept(submit, workspace, cli, kind):
    file = records.save_pass(workspace / "results", submit("mine").name, 20.0)
    records.save_pass(workspace / "results", submit("other").name, 30.0)
    first, second = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(first + BAD_LINES[kind] + b"\n" + second)
    finished = cli("report")
    assert (finished.code, finished.err.count(f"{file}, line 2"), the_entry().solution) == (0, 1, "mine")
    assert cli("compare results results --all").code == 1
    store.remove(workspace / "results", "toy", "mine")
    assert file.read_bytes() == BAD_LINES[kind] + b"\n"


def test_a_folder_or_pipe_in_place_of_a_file_is_passed_over(submit, workspace):
    file = records.save_pass(workspace / "results", submit("mine").name, 20.0)
    file.with_name("folder.jsonl").mkdir()
    os.mkfifo(file.with_name("pipe.jsonl"))
    assert the_entry().rank == 1


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, item in items for found in [(*path, key), *places(item, (*path, key))]]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_no_value_in_a_record_stops_the_report(submit, workspace, cli, data):
    draws = Draws(count=9, detectable_bias=0.5, frequencies=[Frequency("1", 4, 4.5)], allowed=[(1, 8)])
    work = Work(inputs={"x": "float32[1]"}, axes={"rows": 1}, bytes=4, flops=1)
    good = [records.make(submit("good").name, workload) for workload in ("large", "small")]
    status = data.draw(st.sampled_from(["passed", "incorrect"]))
    odd = msgspec.to_builtins(records.make(submit("odd").name, status=status, draws=draws, work=work))
    odd = json.loads(json.dumps(odd))
    *path, key = data.draw(st.sampled_from(places(odd)))
    holder = odd
    for step in path:
        holder = holder[step]
    extremes = [0, -1, 1e308, 1e-320, 1 << 63, "", "\0", "../..", "a/" * 3000, "9999-12-31T23:59:59-23:00", None, {}]
    holder[key] = data.draw(st.sampled_from(extremes))
    (workspace / "results/card/toy").mkdir(parents=True, exist_ok=True)
    lines = [*map(store.line_of, [*good, records.make("odd", "small")]), json.dumps(odd).encode()]
    (workspace / "results/card/toy/run.jsonl").write_bytes(b"".join(lines))
    finished = cli("report --out site")
    assert finished.code == 0, finished.err


@pytest.mark.parametrize(
    "fields", [{"latency_us": 0.0}, {"floor_us": float("nan"), "tolerance_used": "x"}, {"reason": "\ud800"}]
)
def test_no_unreadable_record_is_written(submit, workspace, fields):
    with pytest.raises(ValueError):
        records.save(workspace / "results", records.make(submit("mine").name, **fields))
    assert not list(workspace.glob("results/*/*/*"))


def test_a_figure_that_cannot_be_stored_fails_only_its_solution(submit, monkeypatch):
    from arena.judge import timing

    measure = timing.measure
    monkeypatch.setattr(timing, "measure", lambda *arguments: measure(*arguments)._replace(latency_us=0.0))
    submit("mine")
    assert [result.status for result in arena.run("toy", device="cpu")] == ["error", "passed"]
    assert the_entry().unranked == "error on large"


def test_a_pass_from_a_wrong_clock_hides_no_later_error(submit, workspace):
    folder = submit(
        "mine", "import os\nassert not os.path.exists(__file__[:-6] + '.broken')\nrun = lambda x: x.softmax(1)"
    )
    records.save_pass(workspace / "results", "mine", 20.0, hardware="cpu", created="2199-01-01T00:00:00Z")
    (folder / ".broken").touch()
    arena.run("toy", device="cpu")
    assert the_entry().unranked == "error on 2 workloads"


def test_a_failure_from_a_wrong_clock_yields_to_a_later_run(submit, workspace):
    error = records.make(submit("mine").name, status="error", hardware="cpu", created="2199-01-01T00:00:00Z")
    records.save(workspace / "results", error)
    arena.run("toy", device="cpu")
    assert the_entry().rank == 1


class Killed(BaseException):
    pass


_events = []
sys.addaudithook(lambda event, details: _events and _events[0](event, details))


@pytest.mark.parametrize("failure", [Killed(), OSError(28, "No space left on device")])
def test_a_resubmission_that_fails_at_any_step_leaves_one_whole_version(submit, workspace, failure):
    results, folder = workspace / "results", workspace / "entries/toy/alice/mine"

    def version(number):
        contents = {"run.py": f"version = {number}".encode(), f"helper{number}.py": b""}
        staging = submit(f"v{number}")
        for name, data in contents.items():
            (staging / name).write_bytes(data)
        fields = {"path": "./entries/toy/alice/mine", "latency": 10.0 + number}
        found = [records.make(staging.name, workload, **fields) for workload in ("large", "small")]
        submission = Submission(number, f"id{number}", "alice", "toy", "mine", True, "judged", "", None, None, None)
        return workspace, results, submission, contents, found

    entries.publish(*version(0))
    for steps in itertools.count(1):
        arguments, left = version(steps), iter(range(steps - 1))

        def fail(event, details, left=left):
            """A full disk still lets files be removed. After a kill, nothing happens at all."""
            writes = event in ("os.mkdir", "os.rename", "ctypes.dlopen") or (
                event == "open" and details[2] & os.O_CREAT
            )
            removes = event in ("os.remove", "os.rmdir", "shutil.rmtree") and isinstance(failure, Killed)
            if (writes or removes) and next(left, None) is None:
                raise failure

        _events.append(fail)
        with contextlib.suppress(Killed, UsageError):
            entries.publish(*arguments)
        _events.clear()
        entry = the_entry()
        shown = int(entry.results["large"].latency_us) - 10
        assert (entry.rank, (folder / "run.py").read_text()) == (1, f"version = {shown}")
        assert staleness.of_sources(folder).keys() == {"solution:run.py", f"solution:helper{shown}.py"}
        if shown:
            break
    assert steps > 5
