"""`evaluate`, `compare` and `profile` from Python, and the gate."""

import json
import shutil

import pytest
import records

import arena

RIGHT = "def run(x):\n    print('hello')\n    return x.softmax(1)\n"


def test_one_call_takes_a_folder_a_file_or_text(submit, workspace):
    records.save_pass(workspace / "results", submit("best").name, 1e6, hardware="cpu")
    (workspace / "my.kernel.py").write_text(RIGHT)
    with arena.Judge("toy", device="cpu") as judge:
        for given in submit("folder", RIGHT), "my.kernel.py", RIGHT:
            found = judge.evaluate(given, quick=True)
            assert (found.passed, found.best, found.failure, found.log[:6]) == (True, "best", "", "hello\n")
            assert found.speed_up == pytest.approx(1e6 / found.results[-1].latency_us)
        assert json.loads(found.to_json())["score"] == found.score
        causes = {
            "run = lambda x: x": "On the workload large (width=512, rows=64)",
            "def run(x)\n": "SyntaxError",
            "": "defines no function `run`",
            "def run(x):\n    raise NotImplementedError\n": "skipped",
        }
        for source, cause in causes.items():
            found = judge.evaluate(source)
            assert (found.passed, found.score, cause in found.failure) == (False, None, True), found.failure
        with pytest.raises(arena.UsageError, match="unknown solution"):
            judge.evaluate("missing.py")


def test_a_single_file_is_ranked_and_goes_stale(workspace, cli):
    (workspace / "mine.py").write_text(RIGHT)
    assert "| hello" in cli("run --problem toy --device cpu --solution mine.py").out
    assert arena.leaderboard("toy")[0].entries[0].rank == 1
    assert arena.load("toy", device="cpu").__code__.co_filename.endswith("mine.py")
    (workspace / "mine.py").write_text(RIGHT + "# edited")
    assert arena.leaderboard("toy")[0].entries[0].changes == ["run.py"]


@pytest.mark.parametrize("small", [None, "skipped"])
def test_the_gate_fails_when_a_workload_is_dropped(submit, workspace, small):
    submit("mine")
    records.save_pass(workspace / "old", "mine", 20.0)
    records.save(workspace / "new", records.make("mine"), *[records.make("mine", "small", status=small)] * bool(small))
    found = arena.compare("old", "new")
    assert (found.passed, [(c.workload, c.verdict) for c in found.failures]) == (False, [("small", "dropped")])
    assert arena.compare("new", "old").passed


@pytest.mark.parametrize("status", ["incorrect", "error", "skipped"])
def test_the_gate_trusts_no_clock(submit, workspace, status):
    submit("mine")
    records.save_pass(workspace / "old", "mine", 20.0, created="2099-01-01T00:00:00+00:00")
    shutil.copytree("old", "new")
    submit("mine", "edited = 1")
    records.save(workspace / "new", records.make("mine", status=status))
    assert not arena.compare("old", "new", problem="toy").passed


def test_the_gate_accepts_a_fault_that_todays_files_have_mended(submit, workspace):
    submit("mine")
    records.save_pass(workspace / "old", "mine", 20.0)
    submit("mine", "broken = 1")
    records.save(workspace / "new", records.make("mine", status="incorrect"))
    submit("mine", "mended = 1")
    records.save_pass(workspace / "new", "mine", 20.0)
    assert arena.compare("old", "new").passed


def test_profile_leaves_the_caller_alone(submit):
    found = arena.profile("toy", submit("mine", RIGHT), "large", device="cpu")
    assert ([launch.name for launch in found.launches], found.log[:5]) == (["aten::softmax"], "hello")
    assert "signal 6" in arena.profile("toy", submit("dies", "import os\nos.abort()"), "large", device="cpu").error


def test_a_judge_finds_a_solution_that_was_written_after_it_opened(submit):
    with arena.Judge("toy", device="cpu") as judge:
        assert judge.evaluate(RIGHT, quick=True).passed
        submit("later")
        assert judge.evaluate("later", quick=True).passed
